/** Zooming with the mouse wheel, except while the user is scrolling the page past the picture. */

import type { Send } from "./link";

const PIXELS_PER_DOUBLING = 240;
const PIXELS_PER_UNIT = [1, 16, 400];
/** A wheel turn this soon after one that scrolled the page belongs to the same gesture. */
const GESTURE_MS = 400;

export function zoomOnWheel(
  image: HTMLElement,
  isZoomed: () => boolean,
  send: Send,
  signal: AbortSignal,
): void {
  let scrolledAt = Number.NEGATIVE_INFINITY;
  let zoomedAt = Number.NEGATIVE_INFINITY;
  const onWheel = (event: WheelEvent) => {
    const now = event.timeStamp;
    const zooms = event.deltaY < 0 || isZoomed() || now < zoomedAt + GESTURE_MS;
    if (event.target !== image || now < scrolledAt + GESTURE_MS || !zooms) scrolledAt = now;
  };
  window.addEventListener("wheel", onWheel, { capture: true, passive: true, signal });
  image.addEventListener(
    "wheel",
    (event) => {
      if (scrolledAt === event.timeStamp) return;
      event.preventDefault();
      zoomedAt = event.timeStamp;
      const pixels = event.deltaY * (PIXELS_PER_UNIT[event.deltaMode] ?? 1);
      const factor = 2 ** (-pixels / PIXELS_PER_DOUBLING);
      send({ type: "zoom", factor, x: event.offsetX, y: event.offsetY });
    },
    { passive: false, signal },
  );
}
