/** Controls whether the static picture below the widget is visible. */

const PATIENCE_MS = 3000;

/**
 * A style rule that hides the static picture (StaticPreview in ui/notebook/preview.py). The rule is
 * switched off if no live frame arrives in time.
 */
export class StaticPreview {
  private readonly style = document.createElement("style");
  private waitingSince = Number.POSITIVE_INFINITY;

  constructor(parent: HTMLElement, name: string) {
    const own = `.${CSS.escape(name)}`;
    this.style.textContent = `${own}, .jp-OutputArea-child:has(> * > ${own}) { display: none; }`;
    if (name) parent.append(this.style);
  }

  tick(inSight: boolean, hasFrame: boolean): void {
    if (inSight) this.waitingSince = Math.min(this.waitingSince, performance.now());
    const media = hasFrame || performance.now() < this.waitingSince + PATIENCE_MS ? "" : "not all";
    if (this.style.media !== media) this.style.media = media;
  }
}
