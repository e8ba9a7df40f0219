/** Playback of a waveform through Web Audio. */

import { add } from "./dom";
import type { Send } from "./link";
import type { Frame } from "./protocol";
import type { AudioClip } from "./schema";

/** A player that plays the shown waveform once, and moves a cursor across its spectrogram. */
export class AudioPlayer {
  private readonly cursor: HTMLElement;
  private context: AudioContext | null = null;
  private source: AudioBufferSourceNode | null = null;
  private frame: Frame | null = null;
  /** Identifies the tensor being played: the one on screen when the picture froze. */
  private heard: string | null = null;

  constructor(
    parent: HTMLElement,
    private readonly send: Send,
    private readonly onChange: (problem?: string) => void,
  ) {
    this.cursor = add(parent, "cursor");
    this.cursor.hidden = true;
  }

  get playing(): boolean {
    return this.context !== null;
  }

  /** Call this from a click or key handler: browsers let nothing else start a sound. */
  toggle(): void {
    if (this.playing) this.stop();
    else if (this.frame?.pane?.sound) {
      this.context = new AudioContext();
      this.send({ type: "play" });
      this.onChange();
    }
  }

  start({ rate, channels }: AudioClip, data: DataView): void {
    const { context } = this;
    if (!context || this.source) return;
    if (!context.destination.maxChannelCount) {
      this.stop("There is no sound device to play on.");
      return;
    }
    const all = new Float32Array(
      data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength),
    );
    const length = all.length / channels;
    const buffer = context.createBuffer(channels, length, rate);
    for (let channel = 0; channel < channels; channel++) {
      buffer.getChannelData(channel).set(all.subarray(channel * length, (channel + 1) * length));
    }
    this.source = new AudioBufferSourceNode(context, { buffer });
    this.source.connect(context.destination);
    // The end of the sound reaches the speaker only after the output latency.
    this.source.onended = () =>
      setTimeout(
        () => context === this.context && this.stop(),
        1000 * (context.outputLatency || 0),
      );
    this.source.start();
    this.follow(context, context.currentTime);
  }

  show(frame: Frame): void {
    this.frame = frame;
    if (!this.playing) return;
    const { frozen } = frame.update;
    const { tap, kind, when } = frame.heading ?? {};
    const shown = JSON.stringify([tap, kind, when?.pass, frame.pane?.slice]);
    if (frozen) this.heard ??= shown;
    // Playback stops if the picture changes, so that the cursor never crosses another tensor.
    if (!frame.pane?.sound || (this.heard && (!frozen || shown !== this.heard))) this.stop();
  }

  stop(problem?: string): void {
    if (!this.context) return;
    this.context.close();
    this.context = this.source = this.heard = null;
    this.cursor.hidden = true;
    this.send({ type: "stop" });
    this.onChange(problem);
  }

  private follow(context: AudioContext, began: number): void {
    const sound = this.frame?.pane?.sound;
    if (context !== this.context || !sound || !this.frame) return;
    const seconds = Math.max(context.currentTime - began - (context.outputLatency || 0), 0);
    const x = sound.start + ((sound.end - sound.start) * seconds) / sound.seconds;
    const [[left, top, right, bottom], [width, height]] = [sound.box, this.frame.update.size];
    this.cursor.hidden = x < left || x > right;
    Object.assign(this.cursor.style, {
      left: `${(100 * x) / width}%`,
      top: `${(100 * top) / height}%`,
      height: `${(100 * (bottom - top)) / height}%`,
    });
    requestAnimationFrame(() => this.follow(context, began));
  }
}
