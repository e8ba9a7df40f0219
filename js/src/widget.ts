import type { Model } from "./protocol";
import { View } from "./view";
import "./widget.css";

export default {
  render({ model, el }: { model: Model; el: HTMLElement }): () => void {
    const view = new View(el, model);
    return () => view.close();
  },
};
