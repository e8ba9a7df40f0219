/** The Build tab, where the user applies a chain of layers to a captured tensor. */

import { add, addButton, addElement, copyText, write } from "../dom";
import { shapeText } from "../format";
import type { Ask } from "../link";
import type { BlockChoice, BlockField, ChainResult } from "../schema";

const TYPING_MS = 120;
const MOST_SUGGESTIONS = 3000;

/** An editor for a chain of blocks from a fixed palette. It shows their shapes and their code. */
export class BlockBuilder {
  readonly root: HTMLElement;
  readonly listing: HTMLElement;
  private readonly start: HTMLInputElement;
  private readonly startShape: HTMLElement;
  private readonly list: HTMLElement;
  private readonly palette: HTMLElement;
  private readonly code: HTMLElement;
  private readonly names: HTMLDataListElement;
  private blocks: { block: BlockChoice; row: HTMLElement; outcome: HTMLElement }[] = [];
  private fieldsOf: Record<string, BlockField[]> = {};
  private shown = 0;
  /** Whether the user has worked here, or the kernel's chain has been taken over. */
  private hasChain = false;
  private timer: number | undefined;

  constructor(
    parent: HTMLElement,
    /** Where the code goes, which is wider than the list of blocks. */
    main: HTMLElement,
    private readonly ask: Ask,
    tell: (notice: string) => void,
  ) {
    this.root = add(parent, "builder");
    this.names = addList(this.root, []);
    const first = add(this.root, "block");
    this.start = addElement(addElement(first, "label", "field", "Start from"), "input", "typed");
    this.start.setAttribute("list", this.names.id);
    this.start.addEventListener("input", () => this.sendSoon());
    this.startShape = add(first, "outcome");
    this.list = add(this.root, "blocks");
    this.palette = add(this.root, "palette");
    this.listing = add(main, "listing");
    this.listing.hidden = true;
    this.code = addElement(this.listing, "pre", "program");
    const copy = addButton(this.listing, "copy-program", "Copy code", () =>
      copyText(copy, this.code.textContent ?? "", tell),
    );
  }

  offer(palette: Record<string, BlockField[]>): void {
    this.fieldsOf = palette;
    this.palette.replaceChildren();
    for (const [kind, fields] of Object.entries(palette)) {
      addButton(this.palette, "add-block", `+ ${kind}`, () => {
        this.append({ kind, fields: {} }, fields);
        this.choose(this.blocks.length);
      });
    }
  }

  suggest(names: string[]): void {
    this.names.replaceChildren(...names.slice(0, MOST_SUGGESTIONS).map((name) => new Option(name)));
  }

  /** Sends the chain to the kernel. An empty chain starts from `name`, the tensor on screen. */
  open(name: string): void {
    if (!this.blocks.length && name) this.start.value = name;
    this.send();
  }

  show({ shapes, error, code, ...request }: ChainResult): void {
    if (!this.hasChain) {
      // The page was reloaded, or this is a second viewport.
      this.hasChain = true;
      this.start.value = request.start;
      for (const block of request.blocks) this.append(block, this.fieldsOf[block.kind] ?? []);
      this.mark(request.shown);
    }
    const outcomes = [this.startShape, ...this.blocks.map(({ outcome }) => outcome)];
    for (const [position, outcome] of outcomes.entries()) {
      const shape = shapes[position];
      const isFailed = position === shapes.length;
      write(outcome, shape ? shapeText({ shape }) : isFailed ? (error ?? "") : "");
      outcome.classList.toggle("actiscope-input-error", isFailed);
    }
    write(this.code, code);
  }

  private append(block: BlockChoice, fields: BlockField[]): void {
    const row = add(this.list, "block");
    const { kind } = block;
    addElement(row, "b", "what", kind);
    for (const field of fields) this.addField(row, field, block);
    addButton(row, "remove", "✕", (event) => {
      event.stopPropagation();
      row.remove();
      this.blocks = this.blocks.filter((each) => each.row !== row);
      this.choose(this.blocks.length);
    }).ariaLabel = `Remove ${kind}`;
    this.blocks.push({ block, row, outcome: add(row, "outcome") });
    for (const event of ["click", "focusin"]) {
      row.addEventListener(event, () =>
        this.choose(this.blocks.findIndex((b) => b.row === row) + 1),
      );
    }
  }

  private addField(row: HTMLElement, field: BlockField, block: BlockChoice): void {
    const { choices = [], isTensor } = field;
    const label = addElement(row, "label", "field", field.name);
    const isChoice = choices.length > 0 && !isTensor;
    const input = isChoice
      ? addElement(label, "select", "choose")
      : addElement(label, "input", "typed");
    const options = choices.map((choice) => new Option(choice));
    if (isChoice) input.append(...options);
    if (isTensor) {
      const others = [...this.names.options].map(({ value }) => value);
      input.setAttribute("list", addList(row, [...choices, ...others]).id);
    }
    input.value = block.fields[field.name] ?? field.default;
    input.ariaLabel = field.name;
    input.addEventListener("input", () => {
      block.fields[field.name] = input.value;
      this.sendSoon();
    });
  }

  private choose(shown: number): void {
    this.mark(shown);
    this.sendSoon();
  }

  private mark(shown: number): void {
    this.shown = shown;
    for (const [n, { row }] of this.blocks.entries()) row.ariaCurrent = String(n + 1 === shown);
  }

  private sendSoon(): void {
    clearTimeout(this.timer);
    this.timer = window.setTimeout(() => this.send(), TYPING_MS);
  }

  private send(): void {
    this.hasChain = true;
    const blocks = this.blocks.map(({ block }) => block);
    this.ask({ do: "build", start: this.start.value, blocks, shown: this.shown });
  }
}

function addList(parent: HTMLElement, names: string[]): HTMLDataListElement {
  const list = addElement(parent, "datalist", "names");
  list.id = `actiscope-${Math.random().toString(36).slice(2)}`;
  list.append(...names.map((name) => new Option(name)));
  return list;
}
