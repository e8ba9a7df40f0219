/** Opens another viewport of the scope in a browser window, for a kernel that has no display. */

import { watchKernel } from "./jupyterlab";
import type { Model } from "./protocol";

const FEATURES = "popup,width=1180,height=700";
const THEME = [
  ...["jp-layout-color1", "jp-ui-font-color1", "jp-ui-font-family", "jp-code-font-family"],
  ...["jp-brand-color1", "jp-error-color1", "jp-success-color1", "jp-warn-color1"],
  "colab-primary-surface-color",
];

/** A window, with the widget that it shows and the function that closes its viewport. */
type Popup = Window & {
  actiscope?: {
    model: Model;
    bundle: Blob | string;
    isDisconnected(): boolean;
    close?: () => void;
  };
};

/** The windows by their widgets' key. Each widget loads this module anew, so the page holds them. */
function popups(): Map<string, Popup> {
  const page = window as { actiscopePopups?: Map<string, Popup> };
  page.actiscopePopups ??= new Map();
  return page.actiscopePopups;
}

function popupOf(model: Model): Popup | null {
  const known = popups().get(model.get("pop_out_key") as string);
  return known && !known.closed ? known : null;
}

/** Opens or focuses the model's window. Returns false if the browser blocked it. */
export function openPopup(model: Model, from: HTMLElement): boolean {
  const known = popupOf(model);
  const popup = known ?? window.open("", "", FEATURES);
  if (!popup) return false;
  popup.focus();
  if (known) return true;
  popups().set(model.get("pop_out_key") as string, popup);
  // The popup uses this page's connection to the kernel, so it closes with this page.
  window.addEventListener("pagehide", () => popup.close());

  const page = popup.document;
  page.title = "actiscope";
  page.documentElement.lang = "en";
  page.body.className = "actiscope-alone";
  matchTheme(model, from);
  page.head.appendChild(page.createElement("style")).textContent = model.get("_css") as string;
  showIn(popup, model);
  return true;
}

/** Takes over the window of the widget that this one replaces, as when a cell is run again. */
export function takeOverPopup(model: Model): void {
  // A restarted kernel has forgotten the key, so then the window is known by its cell.
  for (const [key, each] of [...popups()]) {
    const old = each.closed ? undefined : each.actiscope;
    if (
      !(old?.isDisconnected() && model.get("cell") && old.model.get("cell") === model.get("cell"))
    )
      continue;
    if (popupOf(model)) break;
    popups().delete(key);
    popups().set(model.get("pop_out_key") as string, each);
  }
  const popup = popupOf(model);
  if (popup && popup.actiscope?.model !== model) showIn(popup, model);
}

/** Gives the model's window, if it has one, the theme that applies to an element of the notebook. */
export function matchTheme(model: Model, from: HTMLElement): void {
  const body = popupOf(model)?.document.body;
  for (const name of body && from.isConnected ? THEME : [])
    body?.style.setProperty(`--${name}`, getComputedStyle(from).getPropertyValue(`--${name}`));
}

function showIn(popup: Popup, model: Model): void {
  popup.actiscope?.close?.();
  popup.document.body.replaceChildren();
  // The bundle runs again in the popup, to use that window's observers, timers and pixel density.
  const code = model.get("_esm") as string | undefined; // marimo serves it as a file instead
  const bundle = code ? new Blob([code], { type: "text/javascript" }) : import.meta.url;
  popup.actiscope = { model, bundle, isDisconnected: watchKernel(model) };
  const script = popup.document.createElement("script");
  script.type = "module";
  script.textContent = `
    const own = window.actiscope;
    const address = typeof own.bundle === "string" ? own.bundle : URL.createObjectURL(own.bundle);
    const widget = (await import(address)).default();
    if (own === window.actiscope && !own.close)
      own.close = widget.render({ model: own.model, el: document.body, alone: true });`;
  popup.document.head.append(script);
}
