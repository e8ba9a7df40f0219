/** The dropdown menus that the browser draws, and the panels that a button opens. */

import { addButton, addElement, show, whenChanged, write } from "./dom";
import type { Send } from "./link";
import type { Choose, Menu } from "./schema";

/** The kernel's choice is ignored for this long after the user's: frames in flight would undo it. */
const SETTLING_MS = 600;

/** A viewport's dropdowns. Each shows a menu of ui/menus.py, and is hidden if that is absent. */
export class Dropdowns {
  private readonly shows: ((menus: Record<string, Menu>) => void)[] = [];
  private menus: Record<string, Menu> = {};

  constructor(private readonly send: Send) {}

  add(parent: HTMLElement, name: Choose["menu"], title: string, hint = ""): void {
    const root = addElement(parent, "div", "menu");
    Object.assign(root, { hidden: true, title: hint }).dataset.menu = name;
    const caption = addElement(root, "span", "caption", title);
    caption.ariaHidden = "true";
    const select = addElement(root, "select", "select");
    select.ariaLabel = title;
    let settling: ReturnType<typeof setTimeout> | undefined;
    select.addEventListener("change", () => {
      this.send({ type: "choose", menu: name, key: select.value });
      clearTimeout(settling);
      settling = setTimeout(() => {
        settling = undefined;
        this.show(this.menus);
      }, SETTLING_MS);
    });
    // Rebuilding the options would close a list that the user has open.
    const offer = whenChanged(([options, numbers]: [Menu["options"], number]) => {
      select.replaceChildren(...options.map(([key, label]) => new Option(label, key)));
      for (let number = 0; number < numbers; number++) select.add(new Option(String(number)));
    });
    this.shows.push((menus) => {
      const menu = menus[name];
      show(root, menu);
      if (!menu || settling) return;
      select.ariaLabel = menu.title ?? title;
      write(caption, select.ariaLabel);
      offer([menu.options, menu.numbers ?? 0]);
      select.value = menu.chosen;
      select.disabled = select.length < 2;
    });
  }

  show(menus: Record<string, Menu>): void {
    this.menus = menus;
    for (const each of this.shows) each(menus);
  }
}

/** A button, and the panel that it opens. A click elsewhere or Escape closes the panel. */
export class Popover {
  readonly button: HTMLElement;
  readonly panel: HTMLElement;

  constructor(parent: HTMLElement, name: string, text: string) {
    this.button = addButton(parent, name, text, () => this.open(!this.isOpen));
    this.panel = addElement(parent, "div", `${name}-panel`);
    this.panel.classList.add("actiscope-popover");
    this.open(false);
    const viewport = parent.closest(".actiscope-view") as HTMLElement;
    viewport.addEventListener("pointerdown", ({ target }) => {
      const isOwn = [this.button, this.panel].some((each) => each.contains(target as Node));
      if (!isOwn) this.dismiss();
    });
    for (const each of [this.button, this.panel]) {
      each.addEventListener("keydown", (event) => {
        if (event.key !== "Escape" || !this.isOpen) return;
        this.open(false);
        this.button.focus();
      });
    }
  }

  get isOpen(): boolean {
    return !this.panel.hidden;
  }

  /** Closes the panel, unless it is laid out in the page and so covers nothing. */
  dismiss(): void {
    if (this.isOpen && getComputedStyle(this.panel).position === "absolute") this.open(false);
  }

  open(isOpen: boolean): void {
    show(this.panel, isOpen);
    this.button.ariaExpanded = String(isOpen);
  }
}
