/** The empty frame of a viewport, which the widget, its pop-out and an exported page all fill. */

import { add } from "./dom";

/**
 * The regions of a viewport, from top to bottom. The body is the side panel beside the main column,
 * which holds the picture. layout.css places them.
 */
export class Layout {
  readonly toolbar: HTMLElement;
  readonly banners: HTMLElement;
  readonly side: HTMLElement;
  readonly main: HTMLElement;
  readonly drawer: HTMLElement;
  readonly bottom: HTMLElement;

  constructor(
    readonly root: HTMLElement,
    isRun: boolean,
  ) {
    root.classList.add("actiscope-layout");
    root.classList.toggle("actiscope-of-run", isRun);
    // A frame that grows with its content, as in VS Code or Colab, has no height to go by.
    if (window.top !== window) root.style.setProperty("--window", `${screen.availHeight - 150}px`);
    this.toolbar = add(root, "top");
    this.toolbar.hidden = !isRun;
    this.banners = add(root, "banners");
    const body = add(root, "body");
    this.side = add(body, "side-panel");
    this.main = add(body, "main");
    this.drawer = add(root, "drawer");
    this.bottom = add(root, "bottom");
  }
}
