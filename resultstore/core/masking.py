"""Decide what is a secret, and put `***` in its place. Results never pass through here.

A secret is known by the name that it stands under, by its shape, or by having been seen under such a name before.
"""

import functools
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

MASK = "***"

_SERVICES = (
    "anthropic|cohere|comet|deepseek|gemini|groq|hf|huggingface|kaggle|mistral|neptune|openai|openrouter|roboflow|wandb"
)
_ACCOUNTS = "db|database|mysql|pg|postgres|mongo|redis|admin|user|root|smtp|mail|email|ftp|proxy"
_PASSWORD = rf"pass_?(?:wo?r?d|phrase)|(?:^|_)(?:pwd|(?:{_ACCOUNTS})_(?:pass|pw))"
# Matched against the end of a name's words, which are in lower case and joined by underscores.
_SECRET_NAME = re.compile(
    rf"""(?: (?:{_PASSWORD})s? | secrets? | (?:^|_) (?:
        auth | authorization | creds | credentials? | access_key_id | secret_key_base | webhook(?:_url)?
        | (?:api|access|auth|encryption|license|private|secret|signing|{_SERVICES})_?keys?
        | (?:access|api|auth|bearer|bot|jwt|oauth|private|refresh|secret|security|session|{_SERVICES}
            |aws|databricks|discord|gh|github|gitlab|hub|mlflow|pypi|slack|telegram)_?token
    )) (?:_?\d|_(?:read|write|prod|dev|value|{_SERVICES}))? $""",
    re.VERBOSE,
)
# These name a secret or something else, such as a piece of text or a dict's key. The value tells which.
_AMBIGUOUS_NAME = re.compile(
    r"(?:^|_)(?:token|(?:account|app|aws|azure|client|google|master|subscription)_key|notify)$"
)
_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD})$")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
# A quick look: every secret's name has one of these, in lower case.
_HINT = re.compile(
    r"(?:pass(?:wo?r?ds?|phrases?)?|pwd?|secrets?|cred(?:s|entials?)|auth(?:orization)?|key(?:s|id|base)?|token"
    r"|webhook(?:url)?|notify)(?![a-z])"
)
_NOT_A_SECRET = re.compile(r"(?i)(?:Bearer )?(?:\*+|none|null|true|false|yes|no|\?\?\?|\$\w+|\$?\{[^{}]*\})")
_SPECIAL_TOKEN = re.compile(r"<(?!hidden>).*>|\[.*\]")  # An earlier release wrote <hidden> for a secret.
_MEASURE = re.compile(r"[-+]?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]\d+)[a-z%/]{0,8}|\d+[a-z%]{1,2}(?:/[a-z]+)?")
_CAMEL_WORD = re.compile(r"[A-Z](?=[a-z]*[aeiouy])[a-z]{2,}|(?<=-)[a-z]{2,12}(?![A-Za-z0-9])")
_TOKEN = re.compile(r"[\w.:/+=-]{8,}", re.ASCII)  # Unlike a tokenizer's "[PAD]" or "</s>".
_PATH = re.compile(r"(?:~|\.{0,2})(?:/[\w.-]+)+/?")

_SHAPE_HINT = re.compile(
    r"hf_|sk[-_]|gh[pousr]_|_pat_|glpat-|A[KS]IA|xox|AIza|wandb_v1|eyJ|xai-|pypi-|r8_|hooks|earer|login|[?&]key=|[Ss]ig(?:nature)?=|@git"
)
_SHAPES = re.compile(
    r"""(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D)|(?<=[;\[]\dm)|(?<=\d\dm)) (?:
        hf_[A-Za-z0-9]{20,}
        | sk-(?=[\w-]{0,200}?[A-Za-z0-9]{16})[\w-]{20,}
        | (?:gh[pousr]|gsk|r8|sk_live|sk_test)_[A-Za-z0-9]{20,} | (?:github_pat|wandb_v1)_\w{20,}
        | glpat-[\w-]{20,} | xai-[A-Za-z0-9]{40,} | pypi-Ag[\w-]{40,} | xox[abeprs]-[\w-]{20,}
        | A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9]) | AIza[\w-]{35,} | (?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+
        | (?<=Bearer\ )[\w.~+/=-]{16,} | (?<=https://)[A-Za-z0-9]{20,}(?=@git)
        | (?:(?<=login\ )|(?<=login\(key=["'])|(?<=[?&]key=))[A-Za-z0-9]{32,}
        | (?:(?<=[?&]sig=)|(?<=Signature=))[\w%+/=-]{20,}
        | (?<=hooks\.slack\.com/services/)[\w/]{20,} | (?<=discord\.com/api/webhooks/)[\w/-]{20,}
    )""",
    re.VERBOSE | re.ASCII,
)
# A password may hold a bare / or @. Digits and a slash are a port.
_URL_PASSWORD = re.compile(r"""(://[^\s:/'"]{0,200}:)(?!\d+/)((?:(?!://)[^\s'"]){1,500})(?=@(?!sha256:))""")
_KEY_BEGINS, _KEY_ENDS = (re.compile(rf"-----{word} [A-Z ]{{0,30}}PRIVATE KEY") for word in ("BEGIN", "END"))
_KEY_BODY = re.compile(r"(?<![A-Za-z0-9+/\\])(?:[A-Za-z0-9+/]{16,}=*|[A-Za-z0-9+/]+=+)")

_NAME = re.compile(rf"(?<![\w.-])(?=[\w.-]{{0,100}}?(?i:{_HINT.pattern}))[\w.-]{{1,120}}(?![\w.-])")
_QUOTED = (
    r"""[bfru]?(?P<quote>["']{3}|\\?["'])(?![,)]\s)(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\\\n])){0,4000})(?P=quote)"""
)
_BARE = r"""(?:(?:Bearer|Basic|Token)\ +)?(?P<bare>(?:(?![,;&][\w.+~-]{1,60}=)\S){1,4000})"""
_LISTED = r"""(?P<listed>[\[(]\s*["'][^\n\])]{0,4000}[\])]|\{\s*["'][^\n}]{0,4000}\})"""
# What follows a name: `=x`, `: x`, `": "x"`, `"] = "x"` or `: str = "x"`.
_ASSIGNED = re.compile(
    rf"""(?:\\?["']\]?)?[ \t]{{0,80}}(?::\ ?(?:str|Optional\[str\]|str\ \|\ None)\ ?=|=(?!=)|:(?!:))[ \t]{{0,80}}
    (?:(?:[Ff]ield\((?:default=)?)?{_QUOTED}|{_LISTED}|{_BARE})""",
    re.VERBOSE,
)
_FLAGGED = re.compile(rf"""(?:["'],\ ?(?=["'](?!-))|[ \t]+(?!--))(?:{_QUOTED}|{_BARE})""", re.VERBOSE)
# As in add_argument("--password", default="x") and getenv("API_KEY", "x").
_DEFAULT = re.compile(rf"""["'],(?:[^()]{{0,300}}?default\ ?=\ ?)?\ ?{_QUOTED}(?P<bare>)""", re.VERBOSE)
_EXPRESSION = re.compile(r"[A-Za-z_][\w.]*(?:\(\)|[(\[]\\?[\"'])|(?:self|args|cfg|config|opts?|os|FLAGS)\.")
_STRING = re.compile(r"""(["'])((?:(?!\1).)*)\1(?P<is_key>:)?""")
_FLAG = re.compile(r"(--?[\w.-]+|[+~]{0,2}[\w./-]+(?==))(?:=(.*))?", re.DOTALL)

_SHORTEST_KNOWN, _MOST_KNOWN = 6, 1000
_HUB_TOKEN_LENGTH = 37

given_secrets: set[str] = set()  # What the script has handed us as a key, as in `wandb.login`.


class Masker:
    """Remembers the secrets that it has masked, and masks them again where they stand under no name."""

    def __init__(self) -> None:
        self.known: tuple[str, ...] = ()  # The longest first, as one secret may contain another.
        self._in_private_key = False
        self._variables = 0

    @classmethod
    def of_process(cls) -> "Masker":
        """A masker that knows the secrets in this process's environment and command line."""
        masker = cls()
        masker.learn_environment()
        masker.arguments(sys.orig_argv)
        for secret in given_secrets:
            masker.learn(secret)
        return masker

    def learn_environment(self) -> None:
        """Learn the environment's secrets, and again only once it has gained a variable, as from a `.env` file."""
        if self._variables != len(os.environ):
            variables = dict(os.environ)
            self._variables = len(variables)
            for name, value in variables.items():
                if "://" in value or _has_hint(name):
                    self.value(value, name)

    def learn(self, secret: str) -> None:
        """Remember a secret, unless it is short or a path, which would turn up in other text by chance."""
        shortest = _SHORTEST_KNOWN + 2 * secret.isdigit()
        is_distinctive = len(secret) >= shortest and not (_PATH.fullmatch(secret) or _NOT_A_SECRET.fullmatch(secret))
        if is_distinctive and secret not in self.known and len(self.known) < _MOST_KNOWN:
            self.known = tuple(sorted((*self.known, secret), key=len, reverse=True))

    def config(self, config: dict[str, Any]) -> dict[str, Any]:
        """A plain config. A secret that it repeats under another name is masked there too."""
        if (once := self.value(config)) == config:
            return config
        twice: dict[str, Any] = self.value(once)
        return twice

    def value(self, value: Any, name: str = "") -> Any:
        """A plain value under a flattened key. All text below a secret's name is masked."""
        if type(value) is str:
            # A secret that is a plain word may be another key's true value, which must go on telling configs apart.
            return self._mask(value) if _is_secret(name, value) else self._masked(value, words=False)
        if type(value) is dict:
            return {key: self.value(item, f"{name}/{key}" if name else key) for key, item in value.items()}
        if type(value) is list:
            items = [item if type(item) is float else self.value(item, name) for item in value]
            return self._after_flags(items)
        # YAML reads a password of digits as a number.
        is_password = type(value) is int and 1000 <= value < 10**40 and _PASSWORD_NAME.search(_words(name))
        return self._mask(str(value)) if is_password else value

    def tags(self, tags: Mapping[str, str | None]) -> dict[str, str | None]:
        """W&B's tags are keys with no value, so a key can be a secret too."""
        return {self._masked(key, words=False): self.value(value, key) for key, value in tags.items()}

    def arguments(self, arguments: Sequence[str]) -> list[str]:
        # Twice, for a secret that comes under its name only later.
        return list(map(self.text, list(map(self.text, self._after_flags(list(arguments))))))

    def command(self, command: str) -> str:
        """A command line as a shell would take it."""
        if not any(map(may_name_secret, _NAME.findall(command))) and self.text(command) == command:
            return command
        try:
            arguments = shlex.split(command)
        except ValueError:
            return self.text(command)
        masked = self.arguments(arguments)
        return command if masked == arguments else shlex.join(masked)

    def text(self, text: str) -> str:
        """Free text, such as a traceback."""
        return self._masked(text, words=True)

    def lines(self, lines: Iterable[str]) -> list[str]:
        """Lines of output, which go on from those of the previous call."""
        masked = []
        for line in lines:
            if self._in_private_key:
                self._in_private_key = bool(_KEY_BODY.search(line)) and not _KEY_ENDS.search(line)
                line = _KEY_BODY.sub(MASK, line)
            elif "PRIVATE KEY" in line:
                self._in_private_key = bool(_KEY_BEGINS.search(line)) and not _KEY_ENDS.search(line)
            masked.append(self.text(line))
        return masked

    def code(self, data: bytes, file_name: str) -> bytes:
        """A source file or a diff. In Python only a literal can be a secret, so `password=pw` stays."""
        masked = []
        for part in re.split(r"(?m)^(?=diff --git )", data.decode(errors="surrogateescape")):
            name = part.partition("\n")[0] if part.startswith("diff --git ") else file_name
            masked.append(self._masked(part, words=True, is_python=name.endswith(".py")))
        return "".join(masked).encode(errors="surrogateescape")

    def _mask(self, secret: str) -> str:
        self.learn(secret)
        return MASK

    def _after_flags(self, items: list[Any]) -> list[Any]:
        """Arguments that have been split, where a secret may hold spaces."""
        masked = list(items)
        for place, item in enumerate(items):
            if type(item) is not str or not _has_hint(item) or not (flag := _FLAG.fullmatch(item)):
                continue
            following = items[place + 1] if place + 1 < len(items) else None
            if flag[2] is not None:
                if _is_secret(flag[1], flag[2]):
                    masked[place] = f"{flag[1]}={self._mask(flag[2])}"
            elif type(following) is str and not following.startswith("--") and _is_secret(flag[1], following):
                masked[place + 1] = self._mask(following)
        return masked

    def _masked(self, text: str, words: bool, is_python: bool = False) -> str:
        # Plain words wait until the end: one may be the very name that another secret stands under.
        text, known = self._without_known(text, words=False), self.known
        if "://" in text:
            text = _URL_PASSWORD.sub(self._url, text)
        if _SHAPE_HINT.search(text):
            text = _SHAPES.sub(lambda found: found[0] if _is_words(found[0]) else MASK, text)
        if "PRIVATE KEY" in text:
            text = _without_private_keys(text)
        if _has_hint(text):
            text = self._under_names(text, is_python)
        return self._without_known(text, words) if words or known is not self.known else text

    def _without_known(self, text: str, words: bool) -> str:
        for secret in self.known:
            if secret not in text:
                continue
            if _looks_random(secret) and not secret.isdigit():
                text = text.replace(secret, MASK)
            elif words:
                text = re.sub(rf"(?<![A-Za-z0-9])(?<!\d\.){re.escape(secret)}(?![A-Za-z0-9])", MASK, text)
        return text

    def _url(self, match: re.Match[str]) -> str:
        if _NOT_A_SECRET.fullmatch(match[2]):
            return match[0]
        self.learn(unquote(match[2]))
        return match[1] + self._mask(match[2])

    def _under_names(self, text: str, is_python: bool) -> str:
        pieces, done = [], 0
        for name in _NAME.finditer(text):
            if name.start() < done or not (found := _value_after(text, name)):
                continue
            if found["bare"] and is_python and not _is_in_literal(text, found.start("bare")):
                continue
            for start, end in _secret_spans(name[0], found):
                # Prose, as in "wrong password: please try again", must not make its word a secret everywhere.
                if not found["bare"] or _looks_random(text[start:end]):
                    self.learn(text[start:end])
                pieces += [text[done:start], MASK]
                done = end
        return "".join(pieces) + text[done:]


def masked(text: str) -> str:
    """Mask a text on its own, such as an error's message."""
    return Masker().text(text)


def masked_config(config: dict[str, Any]) -> dict[str, Any]:
    """A plain config as a logger of this process stores it."""
    return Masker.of_process().config(config)


def may_name_secret(name: str) -> bool:
    """Whether text under this key can be a secret by the key alone."""
    return _has_hint(name) and _secrecy(name) is not None


def _has_hint(text: str) -> bool:
    return _HINT.search(text.lower()) is not None


def _words(name: str) -> str:
    return "_".join(filter(None, _WORD_BREAK.split(name))).lower()


@functools.lru_cache(maxsize=4096)
def _secrecy(name: str) -> bool | None:
    """True if all text under the name is secret, False if only what looks like a token is, and None if none is."""
    ends = [part.end() for part in re.finditer("[^/]+", name)]
    if any(_SECRET_NAME.search(_words(name[:end])) for end in ends):
        return True
    return False if _AMBIGUOUS_NAME.search(_words(name)) else None


def _is_secret(name: str, value: str) -> bool:
    if not value or not may_name_secret(name) or _NOT_A_SECRET.fullmatch(value):
        return False
    if name.lower().endswith("token") and _SPECIAL_TOKEN.fullmatch(value):
        return False
    if name.lower().endswith("notify"):  # As in `--notify URL`.
        return "://" in value
    if _secrecy(name):
        is_pwd = name.lower().rpartition("/")[2].lstrip("-") == "pwd"
        return not (is_pwd and (_PATH.fullmatch(value) or value == os.environ.get("PWD")))  # The working directory.
    # `token` alone is also a piece of text, and `pad_token` nearly always is.
    has_digits = any(map(str.isdigit, value)) and not re.fullmatch(r"(?:[a-z]+[_-])*\d+k?", value)
    is_alone = _words(re.split("[/.]", name)[-1]) == "token"
    return bool(_TOKEN.fullmatch(value)) and ((has_digits or len(value) >= 16) if is_alone else _looks_generated(value))


def _is_words(text: str) -> bool:
    """Whether what has a key's shape is a name, as `hf_DistilBertBaseUncased` is."""
    if len(text) == _HUB_TOKEN_LENGTH and "Model" not in text and "For" not in text:
        return False  # One real token in some thousands reads as words.
    words = _CAMEL_WORD.findall(text)
    letters = sum(map(len, words))
    return len(words) >= 2 and letters >= 5 * len(words) and letters >= 0.85 * sum(map(str.isalpha, text[3:]))


def _looks_generated(value: str) -> bool:
    return len(value) >= 16 and len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]", value)) >= 3


def _looks_random(secret: str) -> bool:
    """Unlike a word or a name such as `resnet50`, which a config may hold in its own right."""
    return len(secret) >= 8 and not re.fullmatch(r"(?:[a-z]{1,12}[_-]){0,3}(?:[a-z]{1,12}|[a-z]{1,7}\d{1,3})", secret)


def _value_after(text: str, name: re.Match[str]) -> re.Match[str] | None:
    if not may_name_secret(name[0]):
        return None
    is_flag, at = name[0].startswith("--"), name.end()
    is_variable = text.endswith(("getenv(", ".get(", ".setdefault("), 0, max(name.start() - 1, 0))
    found = _ASSIGNED.match(text, at) or (_FLAGGED.match(text, at) if is_flag else None)
    return found or (_default_after(text, at) if is_flag or is_variable else None)


def _default_after(text: str, at: int) -> re.Match[str] | None:
    found = _DEFAULT.match(text, at)
    return None if found and found["quoted"].startswith("-") else found


def _secret_spans(name: str, found: re.Match[str]) -> list[tuple[int, int]]:
    if found.groupdict().get("listed"):
        spans = [one.span(2) for one in _STRING.finditer(found.string, *found.span("listed")) if not one["is_key"]]
    elif found["quote"]:
        spans = [found.span("quoted")]
    else:
        bare = found["bare"].rstrip(".,;)]}'\"`")
        # A variable in f(password=secret), but the password itself in ?password=secret and --password secret.
        is_setting = name.startswith("--") or (found[0].startswith(f"={bare}") and not re.search("[,)]", found["bare"]))
        is_code = _EXPRESSION.match(bare) or (not is_setting and (bare == name or _HINT.fullmatch(bare)))
        is_count = bare.isdigit() and name.endswith("s")  # As in num_passwords=100000.
        is_number = (is_count or _MEASURE.fullmatch(bare)) and not _PASSWORD_NAME.search(_words(name))
        if is_code or is_number or _NOT_A_SECRET.fullmatch(found["bare"]):
            return []
        spans = [(found.start("bare"), found.start("bare") + len(bare))]
    return [(start, end) for start, end in spans if _is_secret(name, found.string[start:end])]


def _is_in_literal(text: str, at: int) -> bool:
    """Whether a place in Python source is in a string or a comment, as far as its own line tells."""
    before = text[max(at - 1000, 0) : at].rpartition("\n")[2]
    return "#" in before or bool(before.count('"') % 2 or before.count("'") % 2)


def _without_private_keys(text: str) -> str:
    """Line by line, so that a diff keeps its shape."""
    first, *rest = re.split(f"({_KEY_BEGINS.pattern})", text)
    for place in range(1, len(rest), 2):
        end = found.start() if (found := _KEY_ENDS.search(rest[place])) else len(rest[place])
        parts = re.split(r"(\\n|\n[+ -]?)", rest[place][:end])
        rest[place] = "".join(_KEY_BODY.sub(MASK, part) for part in parts) + rest[place][end:]
    return first + "".join(rest)
