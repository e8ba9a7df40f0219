/** The entry point of a checkpoint report, both as a notebook widget and as an exported page. */

import { DISCONNECTED, watchKernel } from "./jupyterlab";
import { StaticPreview } from "./preview";
import type { Model } from "./protocol";
import { ReportPage } from "./report/page";
import "./widget.css";
import "./run.css";
import "./graph/graph.css";
import "./report/report.css";

// An exported page embeds its content, and has no kernel.
if (document.documentElement.classList.contains("actiscope-page")) {
  const content = document.getElementById("actiscope-content")?.textContent ?? "";
  new ReportPage(document.body, JSON.parse(content), () => {});
}

export default {
  render({ model, el }: { model: Model; el: HTMLElement }): () => void {
    const isDisconnected = watchKernel(model);
    const page = new ReportPage(
      el,
      JSON.parse(model.get("content") as string),
      (number, tensor) => {
        if (isDisconnected()) return page.tell(DISCONNECTED);
        page.tell((model.get("closed") as string) || "Opening the tensor…");
        model.send({ model: number, tensor });
      },
    );
    new StaticPreview(el, model.get("preview") as string);
    const listeners = {
      "msg:custom": ({ notice }: { notice: string }) =>
        page.tell(notice || (model.get("closed") as string)),
      comm_live_update: () => isDisconnected() && page.tell(DISCONNECTED),
      "change:opened": () => {
        const [number, tensor] = model.get("opened") as number[];
        if (number !== undefined && tensor !== undefined) page.showOpened(number, tensor);
      },
    };
    for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
    listeners["change:opened"]();
    return () => {
      for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
    };
  },
};
