/** The entry point of the notebook widget, in the form that anywidget loads. */

import { restoreOutputs } from "./jupyterlab";
import { takeOverPopup } from "./popup";
import type { Model } from "./protocol";
import { Viewport } from "./viewport";
import "./widget.css";
import "./run.css";
import "./layout.css";
import "./graph/graph.css";

export default () => {
  // anywidget unhooks the model that a viewport is given with that viewport, but not this one.
  let lasting: Model | undefined;
  return {
    initialize({ model }: { model: Model }): void {
      lasting = model;
      for (const name of ["pop_out_key", "cell"])
        model.on(`change:${name}`, () => takeOverPopup(model));
      takeOverPopup(model);
      restoreOutputs(model);
    },
    /** popup.ts sets `alone` for a viewport that has a browser window to itself. */
    render({ model, el, alone }: { model: Model; el: HTMLElement; alone?: boolean }): () => void {
      // Elsewhere an ipywidgets box surrounds the viewport.
      if (!alone && model.get("front_end") === "marimo") el.classList.add("actiscope-in-marimo");
      const viewport = new Viewport(el, lasting ?? model, alone === true);
      return () => viewport.close();
    },
  };
};
