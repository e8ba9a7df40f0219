/** Tests of the time axis, the ends of a scalar's range, the list's order and the badge. */

import { expect, test } from "vitest";
import { sharedPrefix } from "../src/charts";
import { tally } from "../src/findings";
import { rangeEnds } from "../src/format";
import { passAt, shareOf, timeLabels } from "../src/scalars";
import type { ListedFinding } from "../src/schema";
import { sortedPositions } from "../src/taps";

test.each([false, true])("each pass is found again where it is drawn (log: %s)", (isLog) => {
  for (const [first, last] of [
    [0, 0],
    [0, 9],
    [100, 105],
    [0, 2999],
  ] as const) {
    const axis = { first, last, isLog };
    for (let pass = first; pass <= last; pass++)
      expect(passAt(axis, shareOf(axis, pass))).toBe(pass);
    expect([passAt(axis, 0), passAt(axis, 1)]).toEqual([first, last]);
  }
});

test.each([
  [0.01, 2.31, ["0.01", "2.3"]],
  [2.29, 2.31, ["2.29", "2.31"]],
  [4.10251, 4.10259, ["4.1025", "4.1026"]],
  [-1000.4, -1000.1, ["-1000.4", "-1000.1"]],
])("the range from %d to %d has two different ends", (low, high, ends) => {
  expect(rangeEnds(low, high)).toEqual(ends);
});

test("a sorted list leaves out unknown values, and puts broken ones first either way", () => {
  const values = [2, null, "broken", -5, 7] as const;
  expect(sortedPositions([...values], true)).toEqual([2, 4, 0, 3]);
  expect(sortedPositions([...values], false)).toEqual([2, 3, 0, 4]);
});

test("names share a prefix only up to a dot", () => {
  expect(sharedPrefix(["a.h.10", "a.h.11"])).toBe("a.h.");
  expect(sharedPrefix(["layer1.0", "layer12.0"])).toBe("");
});

test("the badge counts warnings before notes, and says when all are muted", () => {
  const [warning, note] = ["warning", "note"].map((level) => ({ level }) as ListedFinding);
  const of = (...list: (ListedFinding | undefined)[]) => tally(list as ListedFinding[], 0);
  expect([of(), of(note), of(note, warning, warning)]).toEqual([
    "No findings",
    "1 note",
    "2 warnings",
  ]);
  expect(tally([], 1)).toBe("1 muted");
});

const steps = (first: number, count: number, stride = 1) =>
  Array.from({ length: count }, (_, at) => first + at * stride);

test.each([
  { run: "a plain", times: steps(0, 200), end: 199, labels: [0, 50, 100, 150] },
  { run: "a long", times: steps(0, 200, 15), end: 2999, labels: [0, 1000, 2000] },
  { run: "a resumed", times: steps(1234, 200, 4), end: 2033, labels: [1400, 1600, 1800, 2000] },
  { run: "a short", times: steps(0, 4), end: 3, labels: [0, 1, 2] },
  { run: "a one-step", times: [0], end: 0, labels: [] },
  {
    run: "a restarted",
    times: [...steps(500, 100), ...steps(0, 100)],
    end: 99,
    labels: [500, 550, 0, 50],
  },
  {
    run: "a jumping",
    times: [...steps(0, 100), ...steps(5000, 100)],
    end: 5099,
    labels: [0, 50, 5000, 5050],
  },
])("$run run's axis is labelled at $labels", ({ times, end, labels }) => {
  const found = timeLabels({ times, end, isLog: false }, 4);
  expect(found.map(([time]) => time)).toEqual(labels);
  for (const [time, column] of found)
    expect(times[column]).toBe(Math.max(...times.filter((each) => each <= time)));
});

test("a resumed run's log axis is labelled along its length", () => {
  const times = steps(0, 200).map((at) => 1999 + Math.round(1000 ** (at / 200)));
  const found = timeLabels({ times, end: 2999, isLog: true }, 4);
  expect(found.map(([, column]) => column)).toEqual([0, 50, 100, 150]);
});
