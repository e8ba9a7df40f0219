/** The panel with the statistics, flags and histogram of one tensor in a report. */

import { add, addElement } from "../dom";
import { brief, bytes, count, numberText, percent, shapeText } from "../format";
import type { ReportTensor } from "../schema";
import { addSmall, bars } from "../tree";

const STATISTICS = ["mean", "std", "min", "max", "abs-mean", "zeros", "L2 norm"] as const;

/** Opens a tensor, given its index in the model or the index of its change in the diff. */
export type Open = (number: number) => void;

export function statisticOf(tensor: ReportTensor, name: (typeof STATISTICS)[number]) {
  return tensor.statistics[STATISTICS.indexOf(name)] ?? null;
}

export function isBroken({ nan, inf }: ReportTensor): boolean {
  return Boolean(nan || inf);
}

export function isFlagged({ flags }: ReportTensor): boolean {
  return Boolean(flags?.some(([, expectedOf]) => !expectedOf));
}

export function showDetail(panel: HTMLElement, tensor: ReportTensor): void {
  panel.replaceChildren();
  const account = add(panel, "remark");
  addElement(account, "b", "what", tensor.name);
  const facts = [shapeText(tensor), tensor.dtype, bytes(tensor.bytes), tensor.use];
  addElement(account, "span", "caption", ` ${facts.join(" · ")}`);
  const readings = add(account, "measures");
  const read = (label: string, text: string) => {
    const reading = add(readings, "reading");
    add(reading, "caption", label);
    add(reading, "fact", text).dataset.label = label;
  };
  for (const name of STATISTICS) {
    const value = statisticOf(tensor, name);
    if (value !== null) read(name, (name === "zeros" ? percent : numberText)(value));
  }
  if (tensor.nan) read("NaN", count(tensor.nan));
  if (tensor.inf) read("Inf", count(tensor.inf));
  const remarks = [
    tensor.tiedTo && `The same tensor as ${tensor.tiedTo}.`,
    tensor.note,
    isBroken(tensor) && "The statistics leave out NaN and Inf.",
    tensor.isSampled &&
      "The histogram is estimated from a sample. The statistics cover every value.",
  ];
  for (const [title, expectedOf] of tensor.flags ?? []) {
    const text = expectedOf ? `${title}, as is expected of ${expectedOf}.` : `${title}.`;
    add(account, "finding", text).dataset.level = expectedOf ? "note" : "warning";
  }
  for (const text of remarks) if (text) add(account, "advice", text);
  addHistogram(add(panel, "distribution"), tensor);
}

export function addHistogram(parent: HTMLElement, tensor: ReportTensor): void {
  const [low, high] = [statisticOf(tensor, "min"), statisticOf(tensor, "max")];
  if (low === null || high === null) return;
  if (low === high) {
    add(parent, "constant", `all ${numberText(low)}`);
    return;
  }
  addSmall(parent, bars(tensor.histogram), "bars");
  const ends = add(parent, "ends");
  for (const text of [brief(low), "√ count", brief(high)]) add(ends, "caption", text);
}
