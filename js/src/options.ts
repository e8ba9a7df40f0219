/** The controls under the picture, which choose what part of a tensor is drawn, and how. */

import { AxisControls } from "./axes";
import { add, addButton, addElement, press, show, write } from "./dom";
import type { Send } from "./link";
import { type Dropdowns, Popover } from "./menus";
import { MOST_PANES } from "./panes";
import type { Frame } from "./protocol";
import { Slider } from "./slider";
import { isOver } from "./toolbar";

/** The gamma slider counts tenths, over GAMMA_RANGE of core/view.py. */
const [LEAST_GAMMA, MOST_GAMMA] = [1, 50];

/** A row with the sliders and the buttons for panes, and the panel of view options that it opens. */
export class PictureControls {
  readonly root: HTMLElement;
  private readonly axes: AxisControls;
  private readonly play: HTMLElement;
  private readonly waveform: HTMLElement;
  private readonly nearest: HTMLElement;
  private readonly tools: HTMLElement;
  private readonly freeze: HTMLElement;
  private readonly pin: HTMLElement;
  private readonly unpin: HTMLElement;
  private readonly layer: HTMLElement;
  private readonly gamma: Slider;
  private readonly gammaText: HTMLElement;
  private rewound = 0;

  constructor(parent: HTMLElement, menus: Dropdowns, send: Send, pressKey: (key: string) => void) {
    this.root = add(parent, "controls");
    const part = add(this.root, "part");
    const sliders = add(part, "sliders");
    menus.add(part, "channel", "Channel", "Show all of them as a grid, or only one");
    const button = (within: HTMLElement, name: string, text: string, key: string, hint: string) =>
      Object.assign(
        addButton(within, name, text, () => pressKey(key)),
        { title: hint, hidden: true },
      );
    this.play = button(part, "play", "", "p", "");
    this.waveform = button(part, "waveform", "", "w", "");
    this.nearest = addButton(part, "nearest", "Go to the nearest picture", () =>
      send({ type: "rewind", to: this.rewound }),
    );
    this.nearest.hidden = true;

    const tools = add(this.root, "tools");
    this.tools = tools;
    this.freeze = button(
      tools,
      "freeze",
      "Freeze",
      "f",
      "Hold this picture while training goes on",
    );
    this.pin = button(
      tools,
      "pin",
      "Compare",
      "n",
      "Keep this layer on screen, and open a second pane beside it",
    );
    this.unpin = button(tools, "unpin", "Close pane", "u", "Close the pane that is underlined");
    const six = "Show this layer's input, weight and output, with their gradients below";
    this.layer = button(tools, "layer", "Layer view", "a", six);

    const options = new Popover(tools, "options", "View options");
    const panel = add(options.panel, "option-group");
    menus.add(panel, "view", "View");
    menus.add(
      panel,
      "order",
      "Order",
      "Sort the channels by index, by sum of squares (energy), or by their number of zeros",
    );
    menus.add(
      panel,
      "minus",
      "Subtract",
      "Subtract this pass from later ones, or subtract another model's tensor",
    );
    menus.add(panel, "colours", "Colours");
    menus.add(
      panel,
      "scale",
      "Scale",
      "The log scale keeps the sign of each value. dB is 20 log10 |x|",
    );
    const gamma = add(panel, "menu");
    addElement(gamma, "span", "caption", "Gamma").ariaHidden = "true";
    gamma.title = "A gamma below 1 makes small values easier to see";
    this.gamma = new Slider(gamma, "Gamma", (at) => send({ type: "gamma", gamma: at / 10 }));
    this.gamma.input.min = String(LEAST_GAMMA);
    this.gammaText = add(gamma, "gamma");
    this.axes = new AxisControls(sliders, add(options.panel, "option-group"), send);
  }

  show(frame: Frame): void {
    const { update, heading, pane } = frame;
    this.axes.show(frame);
    show(this.tools, pane || update.panes.some(({ tap }) => tap));
    show(this.play, heading?.waveform === "spectrogram");
    show(this.waveform, heading?.waveform === "spectrogram" || heading?.waveform === "values");
    write(this.waveform, heading?.waveform === "values" ? "Spectrogram" : "Values");
    this.rewound = update.rewound?.[0] ?? 0;
    show(this.nearest, update.rewound && !pane);
    show(this.freeze, update.frozen || (update.run && !isOver(update.run) && !update.rewound));
    press(this.freeze, update.frozen);
    show(this.pin, update.panes.length < MOST_PANES);
    show(this.unpin, update.panes.length > 1 && !update.isLayer);
    show(this.layer, update.run);
    press(this.layer, update.isLayer);
    this.gamma.show(Math.round(10 * update.gamma), MOST_GAMMA);
    write(this.gammaText, update.gamma.toFixed(1));
  }

  showPlaying(isPlaying: boolean): void {
    write(this.play, isPlaying ? "Stop" : "Play Waveform");
  }
}
