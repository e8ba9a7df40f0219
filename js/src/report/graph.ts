/** The report's Graph tab: a checkpoint's diagram, where a click on a layer opens its weight. */

import { add, addElement } from "../dom";
import { Diagram, type Marks } from "../graph/diagram";
import type { Graph } from "../schema";
import type { Open } from "./detail";

export function addGraph(sheet: HTMLElement, graph: Graph, open: Open) {
  const { items } = graph;
  if (!items.length) {
    add(sheet, "caption", "This model has no layers to draw.");
    return { mark() {} };
  }
  const roles = new Set(items.flatMap(({ tensor }) => tensor?.role ?? []));
  const choose = (item: number) => {
    const { weightIndex } = items[item] ?? {};
    if (weightIndex != null) open(weightIndex);
  };
  const diagram = new Diagram(sheet, choose, [...roles]);
  for (const category of new Set(items.flatMap(({ category }) => category ?? []))) {
    const title = { joint: "inferred operation", other: "linear or other" }[category] ?? category;
    addElement(diagram.key, "span", "swatch", title).dataset.category = category;
  }
  diagram.show(graph);
  return {
    mark(number: number) {
      const marks = items.flatMap(
        ({ weightIndex }, at): Marks => (weightIndex === number ? [[at, ""]] : []),
      );
      diagram.mark("current", marks);
    },
  };
}
