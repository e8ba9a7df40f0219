/** Click detection that ignores drags and both halves of a double-click. */

import type { Send } from "./link";

const DOUBLE_CLICK_MS = 280;
const SLOP = 4;

export function sendClicks(image: HTMLElement, send: Send): void {
  let from: [number, number] = [0, 0];
  let waiting: number | undefined;
  image.addEventListener("pointerdown", (event) => {
    clearTimeout(waiting);
    from = [event.offsetX, event.offsetY];
  });
  image.addEventListener("click", ({ offsetX: x, offsetY: y, detail }) => {
    if (detail < 2 && Math.hypot(x - from[0], y - from[1]) < SLOP) {
      waiting = window.setTimeout(() => send({ type: "click", x, y }), DOUBLE_CLICK_MS);
    }
  });
}
