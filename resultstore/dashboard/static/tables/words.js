// The words in which a text differs from another.

// The longest common subsequence takes the product of the two lengths.
const MOST_PAIRS = 1e6;
const [FEW_WORDS, LEAST_SHARED] = [8, 0.2];

/** Scripts with no spaces go by characters. @param {string} text */
const wordsOf = (text) => text.match(/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]\s*|[\p{L}\p{N}\p{M}]+\s*|[^]\s*/gu) ?? [];

/** The text in pieces, each with whether the other text lacks it. Of two texts that have little in common, nothing is marked.
 * @param {string} text @param {string} other @returns {[string, boolean][]} */
export function changedWords(text, other) {
  const words = wordsOf(text);
  const [ours, theirs] = [words, wordsOf(other)].map((some) => some.map((word) => word.trimEnd()));
  let [start, end] = [0, 0];
  while (start < ours.length && ours[start] === theirs[start]) start++;
  while (start + end < Math.min(ours.length, theirs.length) && ours.at(-1 - end) === theirs.at(-1 - end)) end++;
  const [a, b] = [ours, theirs].map((some) => some.slice(start, some.length - end));
  const changed = ours.map((_, at) => at >= start && at < ours.length - end);
  if (a.length * b.length <= MOST_PAIRS) for (const at of common(a, b)) changed[start + at] = false;
  if (words.length > FEW_WORDS && changed.filter((one) => !one).length < LEAST_SHARED * Math.min(ours.length, theirs.length)) return [[text, false]];
  /** @type {[string, boolean][]} */
  const pieces = [];
  words.forEach((word, at) => (at && changed[at] === changed[at - 1] ? (pieces[pieces.length - 1][0] += word) : pieces.push([word, changed[at]])));
  return pieces;
}

/** The places in `a` of a longest common subsequence. @param {string[]} a @param {string[]} b */
function* common(a, b) {
  const width = b.length + 1;
  const lengths = new Uint16Array((a.length + 1) * width);
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const here = i * width + j;
      lengths[here] = a[i] === b[j] ? lengths[here + width + 1] + 1 : Math.max(lengths[here + width], lengths[here + 1]);
    }
  }
  for (let [i, j] = [0, 0]; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) yield (j++, i++);
    else if (lengths[(i + 1) * width + j] >= lengths[i * width + j + 1]) i++;
    else j++;
  }
}
