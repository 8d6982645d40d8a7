// One rich value: shown or played where the browser can, and otherwise a download that says why.

import { button, el, fileName, place } from "./dom.js";
import { size } from "./text.js";

/** @import {Source} from "./data/types.js" */
/** @import {Item} from "payloads" */

const [LARGEST_PREVIEW, TEXT] = [8 * 2 ** 20, 100_000];
/** Where a media type's last word is no file's ending. @type {Record<string, string>} */
const ENDINGS = { "x-msvideo": "avi", quicktime: "mov", "x-matroska": "mkv", mpeg: "mp3", plain: "txt", markdown: "md", jpeg: "jpg", "octet-stream": "bin" };

/** A table that has only its JSON gives its cells' bytes along. @param {Source} source @param {Item} item @param {string} type */
const addressOf = (source, { sha256, text }, type) => (text?.startsWith("data:") ? text : source.address(sha256 ?? "", type));

/** @param {Item} item */
function endingOf({ path, media_type: type }) {
  const word = type?.split(/[/+;]/)[1] ?? "bin";
  return path?.match(/\.(\w{1,12})$/)?.[1] ?? ENDINGS[word] ?? word.replace(/^x-/, "");
}

/** A file keeps its own name. @param {Source} source @param {Item} item @param {string} name Says whose it is, and from when. */
export function downloadLink(source, item, name) {
  const own = item.kind === "file" && item.path?.split(/[/\\]/).at(-1);
  const file = own || fileName(`${name.replace(/\.\w{1,12}$/, (ending) => (ending === `.${endingOf(item)}` ? "" : ending))}.${endingOf(item)}`);
  return el("a", { href: addressOf(source, item, ""), download: file }, `Download ${file}${typeof item.size === "number" ? ` (${size(item.size)})` : ""}`);
}

/** Stored markup is shown as text or through an <img>, in which it cannot run.
 * @param {Source} source @param {Item} item @param {string} name For its download. @param {string} [alt] */
export function mediaItem(source, item, name, alt = name) {
  const { kind, media_type: type, sha256, path, caption } = item;
  const holder = el("div", { class: `item ${kind}` });
  const show = (/** @type {(Node | false)[]} */ ...nodes) => (place(holder, [...nodes, caption && el("p", { class: "note" }, caption)]), holder);
  if (kind === "plain") return show(el("p", {}, item.text));
  if (!sha256) return show(el("p", {}, path ? `${path}. Only its path is here.` : `This ${kind} did not fit in this file.`));
  const [src, link] = [addressOf(source, item, type ?? ""), downloadLink(source, item, name)];
  const refuse = (/** @type {string} */ reason) => show(el("p", { class: "note" }, reason), link);
  const format = endingOf(item).toUpperCase();
  if (kind !== "file" && type?.startsWith("image/")) {
    const onload = () => image.classList.toggle("small", image.naturalWidth < 128);
    const image = el("img", { src, alt: caption ?? alt, loading: "lazy", onload, onerror: () => refuse(`This browser cannot show this ${format} image.`) });
    return show(button(image, () => enlarge(image, link), { class: "thumb" }));
  }
  if (kind === "audio" || kind === "video") {
    const advice = kind === "video" ? "Browsers play H.264 in MP4, and VP9 in WebM, but not mp4v or AVI." : "Browsers play WAV, MP3 and FLAC.";
    const onerror = () => refuse(`This browser cannot play this ${format} file. ${advice}`);
    // With a sound track that it knows, a browser plays that and shows no picture.
    const onloadedmetadata = () => player instanceof HTMLVideoElement && !player.videoWidth && onerror();
    const player = el(kind, { src, controls: true, preload: "metadata", "aria-label": caption ?? alt, onerror, onloadedmetadata });
    return show(player);
  }
  if (kind !== "text") return show(link);
  if ((item.size ?? 0) > LARGEST_PREVIEW) return refuse("It is too long to show here.");
  source.text(sha256).then(
    (text) => show(el("pre", { tabindex: 0 }, text.slice(0, TEXT)), text.length > TEXT && el("p", { class: "note" }, "Only its start. ", link)),
    (error) => refuse(error.message),
  );
  return show(el("p", { class: "note" }, "Loading…"));
}

/** For a cell of the grid, whose row opens to show it in full. @param {Source} source @param {Item} item */
export function thumbnail(source, item) {
  const words = el(
    "span",
    { class: "tag" },
    item.kind === "plain" ? item.text : `${["audio", "video"].includes(item.kind) ? "▶ " : ""}${item.caption ?? item.kind}`,
  );
  if (item.kind !== "image" || !item.sha256) return words;
  const image = el("img", {
    src: addressOf(source, item, item.media_type ?? ""),
    alt: item.caption ?? "image",
    loading: "lazy",
    onerror: () => image.replaceWith(words),
  });
  return image;
}

/** @param {HTMLImageElement} image @param {HTMLElement} link */
function enlarge({ src, alt }, link) {
  const dialog = el(
    "dialog",
    { class: "picture", "aria-label": alt, onclick: () => dialog.close(), onclose: () => dialog.remove() },
    el("img", { src, alt }),
    link.cloneNode(true),
  );
  document.body.appendChild(dialog).showModal();
}
