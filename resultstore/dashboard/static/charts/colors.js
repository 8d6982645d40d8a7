// Colours that can be told apart on both the light and the dark page.

export const PALETTE = [
  "#3b7ddd",
  "#f08a24",
  "#2fa565",
  "#e0504e",
  "#9668d6",
  "#1aa9c2",
  "#dd64ac",
  "#b3a022",
  "#a56d4f",
  "#6f84a3",
  "#7aa9f5",
  "#c96410",
  "#7dbb3c",
  "#b93a68",
  "#6558d3",
  "#14897f",
  "#c48be6",
  "#e3b23c",
  "#f28f7d",
  "#55c4a5",
];

/** @param {number} number From 1. */
export const colorOf = (number) => PALETTE[(number + PALETTE.length - 1) % PALETTE.length];

/** Each line's colour, by its id: the chosen one, else its own unless an older line has that, else one that is free.
 * @param {{line: string, color: number}[]} lines @param {Map<string, string>} chosen */
export function distinctColors(lines, chosen) {
  const made = new Map(chosen);
  if (lines.length > PALETTE.length) return made;
  /** @type {Set<string | undefined>} */
  const taken = new Set(lines.map(({ line }) => made.get(line)));
  for (const isLastRound of [false, true]) {
    for (const { line, color } of lines.filter((one) => !made.has(one.line)).sort((a, b) => a.color - b.color)) {
      const wanted = isLastRound ? PALETTE.find((one) => !taken.has(one)) : colorOf(color);
      if (wanted && !taken.has(wanted)) made.set(line, wanted);
      taken.add(wanted);
    }
  }
  return made;
}

/** A canvas cannot use the style sheet's variables, so they are read through an element. */
export function theme() {
  const style = getComputedStyle(document.body);
  return { text: style.color, muted: style.caretColor, line: style.outlineColor, card: style.textDecorationColor, accent: PALETTE[0] };
}

/** A saved figure's colours, whatever the page's theme. */
export const PAPER = { text: "#1c2330", muted: "#5e6978", line: "#e5e8ed", card: "#fff", accent: PALETTE[0] };

/** @typedef {ReturnType<typeof theme>} Theme */
