/** The badge that says what is going wrong, and the list behind it. */

import { add, addButton, addElement, whenChanged, write } from "./dom";
import type { Finding, Findings, Request } from "./protocol";

export class FindingList {
  readonly show: (findings: Findings) => void;
  private readonly badge: HTMLElement;
  private readonly headline: HTMLElement;
  private readonly others: HTMLElement;
  private readonly list: HTMLElement;

  constructor(
    bar: HTMLElement,
    parent: HTMLElement,
    private readonly send: (request: Request) => void,
  ) {
    this.badge = addButton(bar, "badge", "", () => this.toggle());
    this.headline = addElement(this.badge, "span", "headline", "No findings");
    this.others = addElement(this.badge, "span", "others");
    this.badge.ariaExpanded = "false";
    this.badge.ariaLive = "polite";
    this.list = add(parent, "findings");
    this.list.hidden = true;
    this.show = whenChanged((findings) => this.rebuild(findings));
  }

  toggle(): void {
    this.list.hidden = !this.list.hidden;
    this.badge.ariaExpanded = String(!this.list.hidden);
  }

  private rebuild({ list, muted }: Findings): void {
    const first = list.find((each) => each.ongoing && each.level === "warning") ?? list[0];
    write(this.headline, first?.title ?? "No findings");
    write(this.others, list.length > 1 ? ` +${list.length - 1}` : "");
    this.badge.dataset.level = first ? levelOf(first) : "";
    this.list.replaceChildren();
    for (const finding of list) this.addFinding(finding);
    if (!list.length) add(this.list, "caption", "No findings so far.");
    if (muted) addButton(this.list, "unmute", `Unmute ${muted}`, () => this.send({ type: "mute" }));
  }

  private addFinding(finding: Finding): void {
    const { kind, tap } = finding;
    const row = add(this.list, "finding");
    row.dataset.level = levelOf(finding);
    const body = add(row, "account");
    body.addEventListener("click", () => {
      if (!getSelection()?.toString()) this.send({ type: "finding", kind, tap });
    });
    addElement(body, "b", "what", finding.title);
    const over = finding.ongoing ? "" : ", now over";
    addElement(body, "span", "caption", ` ${finding.level}, since ${finding.since}${over}`);
    add(body, "evidence", finding.message);
    add(body, "advice", finding.advice);
    addButton(row, "show", "Show", () => this.send({ type: "finding", kind, tap }));
    addButton(row, "mute", "Mute", () => this.send({ type: "mute", kind, tap }));
  }
}

export function levelOf(finding: Finding): string {
  return finding.ongoing ? finding.level : "over";
}
