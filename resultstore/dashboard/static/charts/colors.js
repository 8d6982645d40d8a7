// Colours that can be told apart on both the light and the dark page.

const PALETTE = [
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

/** A canvas cannot use the style sheet's variables, so they are read through an element. */
export function theme() {
  const style = getComputedStyle(document.body);
  return { text: style.color, muted: style.caretColor, line: style.outlineColor, card: style.textDecorationColor, accent: PALETTE[0] };
}

/** A saved figure's colours, whatever the page's theme. */
export const PAPER = { text: "#1c2330", muted: "#5e6978", line: "#e5e8ed", card: "#fff", accent: PALETTE[0] };

/** @typedef {ReturnType<typeof theme>} Theme */
