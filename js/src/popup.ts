/** A browser window with another view of the scope, for a kernel that has no display. */

import type { Model } from "./protocol";

const FEATURES = "popup,width=1180,height=700";
const THEME = [
  ...["jp-layout-color1", "jp-ui-font-color1", "jp-ui-font-family", "jp-code-font-family"],
  ...["jp-brand-color1", "jp-error-color1", "jp-success-color1", "jp-warn-color1"],
  "colab-primary-surface-color",
];

const popups = new WeakMap<Model, Window>();

/** False if the browser has blocked it. */
export function openPopup(model: Model, from: HTMLElement): boolean {
  const known = popups.get(model);
  const popup = known && !known.closed ? known : window.open("", "", FEATURES);
  if (!popup) return false;
  popup.focus();
  if (popup === known) return true;
  popups.set(model, popup);
  // It has no connection of its own to the kernel.
  window.addEventListener("pagehide", () => popup.close());

  const page = popup.document;
  page.title = "actiscope";
  page.documentElement.lang = "en";
  page.body.className = "actiscope-alone";
  for (const name of THEME) {
    const value = getComputedStyle(from).getPropertyValue(`--${name}`);
    page.body.style.setProperty(`--${name}`, value);
  }
  page.head.appendChild(page.createElement("style")).textContent = model.get("_css") as string;

  // The bundle runs afresh there, so that its observers, timers and pixel density are that window's.
  const bundle = new Blob([model.get("_esm") as string], { type: "text/javascript" });
  Object.assign(popup, { actiscope: { model, bundle } });
  const script = page.createElement("script");
  script.type = "module";
  script.textContent = `
    const { model, bundle } = window.actiscope;
    const widget = (await import(URL.createObjectURL(bundle))).default;
    addEventListener("pagehide", widget.render({ model, el: document.body, alone: true }));`;
  page.head.append(script);
  return true;
}
