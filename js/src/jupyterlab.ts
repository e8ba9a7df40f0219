/**
 * What a widget learns from the front end around it. All of it is optional: a front end that lacks
 * one of these names only loses that feature.
 */

import type { Model } from "./protocol";
import type { KernelMessage, SavedOutputs } from "./schema";

const WIDGET = "application/vnd.jupyter.widget-view+json";
export const DISCONNECTED = "The kernel has been restarted or shut down. Run the cell again.";

type Bundle = Record<string, unknown>;

interface Cell {
  id: string;
  trusted: boolean;
  outputs: {
    length: number;
    get(index: number): { data: Bundle };
    set(index: number, output: unknown): void;
    toJSON(): unknown[];
    fromJSON(outputs: unknown[]): void;
  };
}

/** anywidget hides its own ipywidgets model, but a widget's layout is one too. */
interface Layout {
  comm_live?: boolean;
  widget_manager?: {
    kernel?: { id: string } | null;
    context?: { model?: { cells?: Iterable<Cell> } };
    has_model?(id: string): boolean;
  };
}

/** Returns a function that says whether the kernel that made this widget has gone. */
export function watchKernel(model: Model): () => boolean {
  const layout = model.get("layout") as Layout | undefined;
  const kernel = () => layout?.widget_manager?.context && layout.widget_manager.kernel?.id;
  const first = kernel();
  return () => layout?.comm_live === false || (Boolean(first) && kernel() !== first);
}

/**
 * After a page reload, puts the widget back into its cell and keeps its static preview current.
 *
 * JupyterLab restores every widget's model, but shows only the outputs that were saved, and no
 * longer applies the kernel's updates to those.
 */
export function restoreOutputs(model: Model): void {
  // It is set once a viewport has been shown, so a page that first meets the widget sees it empty.
  const id = model.get("cell");
  const manager = (model.get("layout") as Layout | undefined)?.widget_manager;
  if (!(id && manager?.context)) return;
  let isFirst = true;
  model.on("msg:custom", (message: KernelMessage) => {
    if (message.type !== "outputs") return;
    const cell = [...(manager.context?.model?.cells ?? [])].find((each) => each.id === id);
    const isLive = (widget: string) => manager.has_model?.(widget) ?? false;
    if (cell?.outputs) putBack(cell, message, isFirst ? isLive : null);
    isFirst = false;
  });
  model.send({ type: "reloaded", viewport: "" });
}

/** Updates the preview. Given `isLive`, it also adds the widget's output if the cell lacks that. */
function putBack(
  cell: Cell,
  { widget, preview }: SavedOutputs,
  isLive: ((widget: string) => boolean) | null,
): void {
  const { outputs } = cell;
  const saved = Array.from({ length: outputs.length }, (_, at) => outputs.get(at).data);
  const isPreview = (at: number) => String(saved[at]?.["text/html"]).includes("actiscope-preview-");
  const output = (data: Bundle) => ({ output_type: "display_data", data, metadata: {} });
  const own = saved.findIndex((each) => idOf(each) === idOf(widget));
  if (own >= 0 && isPreview(own + 1)) outputs.set(own + 1, output(preview));
  if (own >= 0 || !isLive) return;
  // It may be inside another widget, such as an Output.
  if (saved.some((each, at) => isLive(idOf(each)) && !isPreview(at + 1))) return;
  // A widget needs a trusted cell. Running the cell had cleared the others, and they must not run.
  const kept = cell.trusted ? outputs.toJSON() : [];
  const stale = saved.findIndex((one, at) => idOf(one) && !isLive(idOf(one)) && isPreview(at + 1));
  kept.splice(stale < 0 ? kept.length : stale, 2, output(widget), output(preview));
  if (!cell.trusted) outputs.fromJSON([]);
  cell.trusted = true;
  // Not `set`, which reuses the stale widget's renderer, and that may still be at work.
  outputs.fromJSON(kept);
}

function idOf(bundle: Bundle): string {
  return (bundle[WIDGET] as { model_id?: string } | undefined)?.model_id ?? "";
}
