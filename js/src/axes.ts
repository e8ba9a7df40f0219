/** The controls that name a tensor's axes and choose how each one is shown. */

import { add, addElement, show, whenChanged, write } from "./dom";
import { count } from "./format";
import type { Send } from "./link";
import type { Frame } from "./protocol";
import type { AxisDescription } from "./schema";
import { Slider } from "./slider";

const ROLES = ["rows", "columns", "tiles", "slider", "mean", "max", "abs-max", "std"];

/** The sliders of the axes that have one, and the options for each axis's place and name. */
export class AxisControls {
  private readonly title: HTMLElement;
  private readonly dims: TextField;
  private readonly pattern: TextField;
  private readonly inputError: HTMLElement;
  private readonly showNames: (names: string[]) => void;
  private axes: Axis[] = [];

  constructor(sliders: HTMLElement, panel: HTMLElement, send: Send) {
    this.title = add(panel, "options-title");
    const roles = add(panel, "roles");
    this.dims = new TextField(panel, "Names", (text) =>
      send({ type: "type", field: "dims", text }),
    );
    this.pattern = new TextField(panel, "Pattern", (text) =>
      send({ type: "type", field: "pattern", text }),
    );
    this.dims.input.title = "Type a name for each axis, such as: batch token feature";
    this.pattern.input.title = "Type an einops pattern to rearrange the tensor before it is drawn";
    this.pattern.input.placeholder = "b (h w) c -> b c h w, h=14";
    this.inputError = add(panel, "input-error");
    this.inputError.role = "alert";
    this.showNames = whenChanged((names) => {
      sliders.replaceChildren();
      roles.replaceChildren();
      this.axes = names.map((name) => new Axis(sliders, roles, name, send));
    });
  }

  show({ update, pane }: Frame): void {
    // With no picture the controls stay, since a slider may have moved to a part that was not kept.
    if (pane) {
      this.showNames(pane.axes.map((axis) => axis.name));
      for (const [position, axis] of pane.axes.entries()) this.axes[position]?.show(axis);
      const hasNames = pane.axes.some((axis) => !/^axis\d/.test(axis.name));
      const isGuess = hasNames && update.guessed && !update.pattern;
      write(this.title, isGuess ? "Axes (their names are guessed)" : "Axes");
    }
    const [field, inputError] = update.inputError ?? [null, ""];
    const guess = update.guessed ? update.dims : "";
    if (this.dims.input.placeholder !== guess) this.dims.input.placeholder = guess;
    this.dims.show(update.guessed ? "" : update.dims, field === "dims");
    this.pattern.show(update.pattern, field === "pattern");
    write(this.inputError, inputError);
  }
}

/** The controls for one axis: a menu of its places, and a slider for its index. */
class Axis {
  private readonly chip: HTMLElement;
  private readonly length: HTMLElement;
  private readonly slider: Slider;
  private readonly at: HTMLElement;
  private readonly showRole: (role: string) => void;
  private isSample = false;

  constructor(sliders: HTMLElement, roles: HTMLElement, name: string, send: Send) {
    const row = add(roles, "menu");
    this.length = addElement(addElement(row, "span", "caption", `${name} `), "span", "length");
    const select = addElement(row, "select", "select");
    select.ariaLabel = `${name} axis`;
    select.addEventListener("change", () => send({ type: "role", axis: name, role: select.value }));
    this.chip = add(sliders, "chip");
    add(this.chip, "caption", name);
    this.slider = new Slider(this.chip, `${name} index`, (at) =>
      send({ type: "slide", axis: name, isSample: this.isSample, at }),
    );
    this.slider.input.addEventListener("input", () => write(this.at, this.slider.input.value));
    this.at = add(this.chip, "at");
    this.showRole = whenChanged((role) => {
      const offered = new Set([...ROLES, role]);
      select.replaceChildren(...[...offered].map((each) => new Option(each, each)));
      select.value = role;
    });
  }

  show(axis: AxisDescription): void {
    this.isSample = axis.isSample;
    write(this.length, count(axis.length));
    this.showRole(axis.role);
    show(this.chip, axis.role === "slider" && axis.length > 1);
    this.slider.show(axis.at, axis.length - 1);
    write(this.at, String(axis.at));
  }
}

/** A labelled text input that shows the kernel's value and reports the user's edits. */
class TextField {
  readonly input: HTMLInputElement;
  private readonly showText: (text: string) => void;

  constructor(parent: HTMLElement, name: string, enter: (text: string) => void) {
    const label = addElement(parent, "label", "menu");
    addElement(label, "span", "caption", name);
    this.input = addElement(label, "input", "typed");
    this.input.spellcheck = false;
    this.input.addEventListener("change", () => enter(this.input.value));
    // Written only when the kernel's text changes, or each frame would undo what is being typed.
    this.showText = whenChanged((text) => {
      this.input.value = text;
    });
  }

  show(text: string, wrong: boolean): void {
    this.showText(text);
    if (this.input.ariaInvalid !== String(wrong)) this.input.ariaInvalid = String(wrong);
  }
}
