/** The display of findings, which are the problems detected in training. */

import { add, addButton, addElement, show, whenChanged, write } from "./dom";
import { count } from "./format";
import type { Send } from "./link";
import { Popover } from "./menus";
import type { ListedFinding, ListedFindings } from "./schema";

/** A badge that counts the findings and opens their list, and a line that names the main one. */
export class FindingList {
  readonly show: (findings: ListedFindings) => void;
  readonly popover: Popover;
  private readonly line: HTMLElement;
  private readonly headline: HTMLElement;
  private readonly since: HTMLElement;
  private readonly follows: HTMLElement;
  private readonly before: HTMLElement;
  private readonly after: HTMLElement;
  private findings: ListedFinding[] = [];
  private named: ListedFinding | undefined;
  private selected: string | null = null;
  private coverage = "";

  constructor(
    toolbar: HTMLElement,
    banners: HTMLElement,
    private readonly send: Send,
    private readonly openCharts: (statistic: string) => void,
  ) {
    this.popover = new Popover(toolbar, "badge", "No findings");
    this.popover.button.ariaLive = "polite";
    this.popover.panel.classList.add("actiscope-findings");
    this.line = add(banners, "main-finding");
    const words = add(this.line, "account");
    words.addEventListener("click", () => this.popover.open(true));
    this.headline = addElement(words, "b", "headline");
    const caption = addElement(words, "span", "caption", " ");
    this.since = addElement(caption, "span", "since");
    this.follows = addElement(caption, "span", "follows");
    const times = add(this.line, "before-after");
    this.before = addButton(times, "before", "Before the problem", () => this.goTo(true));
    this.before.title = "Show the layer's last picture from before the problem began";
    this.after = addButton(times, "after", "With the problem", () => this.goTo(false));
    this.after.title = "Show the picture in which the problem is visible";
    this.show = whenChanged((findings) => this.rebuild(findings));
    this.rebuild({ list: [], muted: 0 });
  }

  /** Says under the list what was measured. */
  showCoverage(text: string | null): void {
    this.coverage = text ? `Measured: ${text}.` : "";
    const caption = this.popover.panel.querySelector(".actiscope-measured");
    if (caption) write(caption, this.coverage);
  }

  showSelected(tap: string | null): void {
    if (tap === this.selected) return;
    this.selected = tap;
    this.nameOne();
  }

  private goTo(isBefore: boolean): void {
    if (!this.named) return;
    const { kind, tap, pass, firstPass } = this.named;
    this.send({ type: "finding", kind, tap, pass });
    if (isBefore) this.send({ type: "rewind", to: firstPass, picture: "before" });
  }

  /** Names the selected layer's finding, or else the cause of the most important one. */
  private nameOne(): void {
    const list = this.findings;
    const first = mostImportant(list);
    // A cause is named even if only its effects go on.
    const cause = first && list.filter((e, at) => !e.isEffect && at <= list.indexOf(first)).pop();
    const own = mostImportant(list.filter(({ tap }) => tap === this.selected));
    const isOwn = own && own.tap !== cause?.tap && first && levelOf(own) === levelOf(first);
    const named = isOwn ? own : cause;
    this.named = named;
    show(this.line, named);
    this.line.dataset.level = first ? levelOf(first) : "";
    show(this.before, named?.hasBefore);
    write(this.after, named?.hasBefore ? "With the problem" : "Show layer");
    write(this.headline, named?.title ?? "");
    write(this.since, named ? sinceText(named) : "");
    write(this.follows, named?.isEffect ? `. Likely cause: ${cause?.title}` : "");
  }

  private rebuild({ list, muted }: ListedFindings): void {
    this.findings = list;
    const { button, panel } = this.popover;
    const first = mostImportant(list);
    write(button, tally(list, muted));
    button.dataset.level = first ? levelOf(first) : "";
    panel.replaceChildren();
    for (const finding of list) this.addFinding(finding);
    if (!list.length)
      add(panel, "caption", muted ? "Every finding is muted." : "No findings so far.");
    add(panel, "measured", this.coverage);
    if (muted) addButton(panel, "unmute", `Unmute ${muted}`, () => this.send({ type: "mute" }));
    this.nameOne();
  }

  private addFinding(finding: ListedFinding): void {
    const { kind, tap, pass } = finding;
    const row = add(this.popover.panel, "finding");
    row.dataset.level = levelOf(finding);
    if (finding.isEffect) row.dataset.effect = "";
    const go = () => {
      this.popover.dismiss();
      this.send({ type: "finding", kind, tap, pass });
      if (finding.chart != null) this.openCharts(finding.chart);
    };
    const body = add(row, "account");
    body.addEventListener("click", () => {
      if (!getSelection()?.toString()) go();
    });
    addElement(body, "b", "what", finding.title);
    addElement(body, "span", "caption", ` · ${finding.level}, ${sinceText(finding)}`);
    add(body, "evidence", finding.message);
    add(body, "advice", finding.advice);
    addButton(row, "show", "Show", go);
    addButton(row, "mute", "Mute", () => this.send({ type: "mute", kind, tap })).title =
      "Hide this kind of finding for this layer";
  }
}

export function levelOf(finding: ListedFinding): string {
  return finding.ongoing ? finding.level : "over";
}

/** Returns the first ongoing warning, or else the first finding that is not a routine note. */
export function mostImportant(list: ListedFinding[]): ListedFinding | undefined {
  const notable = list.filter((each) => !each.isRoutine);
  return notable.find((each) => levelOf(each) === "warning") ?? notable[0];
}

/** Returns the badge's text, such as "2 warnings". */
export function tally(list: ListedFinding[], muted: number): string {
  const warnings = list.filter(({ level }) => level === "warning").length;
  const [number, word] = warnings ? [warnings, "warning"] : [list.length, "note"];
  if (number) return `${count(number)} ${word}${number > 1 ? "s" : ""}`;
  return muted ? `${count(muted)} muted` : "No findings";
}

function sinceText({ since, ongoing }: ListedFinding): string {
  return ongoing ? `since ${since}` : `began at ${since}, now over`;
}
