import type { Model } from "./protocol";
import { View } from "./view";
import "./widget.css";
import "./run.css";
import "./graph/graph.css";

export default {
  /** `alone` is for popup.ts. */
  render({ model, el, alone }: { model: Model; el: HTMLElement; alone?: boolean }): () => void {
    const view = new View(el, model, alone === true);
    return () => view.close();
  },
};
