/** The top-level component of the notebook widget. */

import { bytesOf } from "./cells";
import { add, throttled } from "./dom";
import { FindingList } from "./findings";
import { Footer } from "./footer";
import { FrameBuffer, type FrameBufferEvent } from "./framebuffer";
import { TraceExplorer } from "./graph/explorer";
import { LiveGraph } from "./graph/live";
import { Header } from "./header";
import { DISCONNECTED, watchKernel } from "./jupyterlab";
import { addKeyList } from "./keys";
import { Layout } from "./layout";
import { ColourBar } from "./legend";
import { type Ask, KernelLink, type Send } from "./link";
import { Dropdowns } from "./menus";
import { PictureControls } from "./options";
import { Overlay } from "./overlay";
import { Overview } from "./overview";
import { AudioPlayer } from "./player";
import { sendClicks } from "./pointer";
import { matchTheme, openPopup } from "./popup";
import { StaticPreview } from "./preview";
import type { Frame, Model } from "./protocol";
import { RankMapPanel } from "./ranks";
import { StatsPanel } from "./statistics";
import { Toolbar } from "./toolbar";
import { zoomOnWheel } from "./wheel";

const TICK_MS = 250;
/** Nobody can read numbers that change faster than this, and drawing them slows the picture. */
const READINGS_MS = 150;
const THIS_MACHINE = /^(localhost|127\.[\d.]+|\[::1\])$/;
/** VS Code turns each frame into an array of numbers, which is slow for a large one. */
const VS_CODE_FRAME_BYTES = 40_000;

function isVsCode(): boolean {
  return "vscodeThemeKind" in document.body.dataset;
}

/** One viewport of a scope. Each has its own size and theme, and so its own stream of frames. */
export class Viewport {
  private readonly root: HTMLElement;
  private readonly link: KernelLink;
  private readonly isDisconnected: () => boolean;
  private readonly menus: Dropdowns;
  /** Whether the viewport draws the Layer and Show dropdowns itself. */
  private readonly listsTaps: boolean;
  private readonly toolbar: Toolbar;
  private readonly header: Header;
  private readonly controls: PictureControls;
  /** The parts that only a run has. */
  private readonly run: { findings: FindingList; overview: Overview; ranks: RankMapPanel } | null =
    null;
  private readonly graph: TraceExplorer | LiveGraph | null = null;
  private readonly frames: FrameBuffer;
  private readonly overlay: Overlay;
  private readonly legend: ColourBar;
  private readonly statistics: StatsPanel;
  private readonly footer: Footer;
  private readonly player: AudioPlayer;
  private readonly preview: StaticPreview;
  private readonly keyList: HTMLElement;
  private readonly ending = new AbortController();
  private frame: Frame | null = null;
  /** Whether the picture is in sight, and whether any part of the viewport is. */
  private inSight = false;
  private isPartlyInSight = false;
  private isPointing = false;
  private hasStopped = false;
  private readonly throttle = throttled(READINGS_MS);
  private subject = "";
  private described = "";
  private dragFrom: [number, number] | null = null;

  constructor(
    parent: HTMLElement,
    private readonly model: Model,
    /** Whether the viewport has a browser window to itself. */
    private readonly alone: boolean,
  ) {
    const isRun = model.get("is_run") as boolean;
    const layout = new Layout(add(parent, "view"), isRun);
    const { toolbar, banners, side, main, drawer } = layout;
    this.root = layout.root;
    this.isDisconnected = watchKernel(model);
    const send: Send = (request) => {
      if (request.type === "select") this.frames.expectAnother();
      this.link.send(request);
    };
    const tell = (text: string) => this.footer.tell(text);
    const press = (key: string) => this.press(key);
    this.link = new KernelLink(model, {
      frame: (frame, image) => {
        this.showRun(frame);
        this.frames.show(frame, image);
      },
      rollCall: (index) => this.describeScreen(index),
      graph: (parts) => this.graph?.show(parts),
      audio: (audio, data) => this.player.start(audio, data),
      notice: tell,
      file: (png) => this.toolbar.download(png),
      overview: (answer, buffers) => this.run?.overview.show(answer, buffers),
      ranks: (map, buffers) => this.run?.ranks.show(map, bytesOf(buffers)),
    });

    // In a notebook, ipywidgets' own Layer and Show dropdowns lie over this space.
    const first = add(toolbar, "first-menus");
    this.menus = new Dropdowns(send);
    this.listsTaps = alone || model.get("front_end") === "marimo";
    if (this.listsTaps) this.menus.add(first, "tap", "Layer");
    if (this.listsTaps) this.menus.add(first, "kind", "Show");
    const remote = add(banners, "remote");
    this.menus.add(remote, "run", "Run");
    this.menus.add(remote, "rank", "Rank");
    const ask: Ask = (command) => send({ type: "graph", command });
    if (model.get("graph") === "trace") this.graph = new TraceExplorer(layout, ask, tell);
    if (isRun) {
      const isVisible = () => !document.hidden && this.isPartlyInSight && !this.hasStopped;
      const overview = new Overview(layout, send, isVisible, true);
      const findings = new FindingList(toolbar, banners, send, (chart) => overview.open(chart));
      const ranks = new RankMapPanel(remote, drawer, send, () => this.describeScreen());
      this.run = { findings, overview, ranks };
      const select = (tap: string) => send({ type: "select", tap });
      if (model.get("graph") === "live")
        this.graph = new LiveGraph(overview.layers.tabs, side, ask, select);
    }

    this.header = new Header(main, alone);
    this.menus.add(this.header.menus, "phase", "Phase");
    this.menus.add(
      this.header.menus,
      "turn",
      "Turn",
      "The model runs several times in each step. Choose which of those passes to show",
    );
    this.toolbar = new Toolbar(isRun ? toolbar : this.header.root, banners, {
      send,
      press,
      tell,
      canPause: model.get("can_pause") !== false,
      ...(alone ? {} : { popOut: (inBrowser: boolean) => this.popOut(inBrowser) }),
    });
    this.frames = new FrameBuffer(
      add(main, "picture"),
      model,
      (event) => this.handle(event),
      (frame) => this.show(frame),
    );
    if (alone) {
      this.root.role = "main";
      if (this.frames.keyCatcher) this.root.append(this.frames.keyCatcher);
    }
    this.overlay = new Overlay(this.frames.wrapper, send);
    this.keyList = addKeyList(this.overlay.root);
    this.player = new AudioPlayer(this.overlay.root, send, (problem) => {
      tell(problem ?? "");
      this.showHeader();
    });
    // This goes below the picture. Above it, its growth would move the picture under the pointer.
    if (this.graph instanceof TraceExplorer) main.append(this.graph.following.root);
    this.controls = new PictureControls(main, this.menus, send, press);
    const readings = add(main, "readings");
    this.legend = new ColourBar(readings, send);
    this.statistics = new StatsPanel(readings);
    this.footer = new Footer(layout);
    this.preview = new StaticPreview(this.root, alone ? "" : (model.get("preview") as string));
    this.overlay.say("Waiting for the kernel…");
    this.listen();
    this.tick();
  }

  close(): void {
    this.ending.abort();
    this.player.stop();
    this.graph?.close();
    this.frames.close();
    this.link.close();
  }

  private listen(): void {
    const { signal } = this.ending;
    const describe = () => this.describeScreen();
    document.addEventListener("visibilitychange", describe, { signal });
    const expectAnother = ({ target }: Event) => {
      const box = (target as Element).closest(".actiscope-dropdowns")?.parentElement;
      if (!box?.contains(this.root)) return;
      this.frames.expectAnother();
      this.link.expectReply();
    };
    document.addEventListener("change", expectAnother, { signal });
    const leave = () => this.link.send({ type: "gone", isPageClosing: true });
    window.addEventListener("pagehide", leave, { signal });
    // Tab cannot reach jupyter_rfb's key listener, so the wrapper is focusable and has its own.
    // In a popup window, keys work without the focus.
    const { wrapper } = this.frames;
    Object.assign(wrapper, { tabIndex: 0, role: "application" });
    wrapper.ariaLabel = "Picture. Press ? for its keys";
    this.root.dataset.lmSuppressShortcuts = "true";
    const onKey = (event: KeyboardEvent) => {
      const isOurs = wrapper.contains(event.target as Node) || event.target === document.body;
      const isOwn = event.target instanceof HTMLButtonElement || event.key === "Tab";
      if (!isOurs || isOwn || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target === wrapper) event.preventDefault();
      this.press(event.key, event.shiftKey);
    };
    (this.alone ? document.documentElement : wrapper).addEventListener("keydown", onKey, {
      signal,
    });
    // JupyterLab would take the arrows from our sliders, and Enter from our fields and buttons.
    this.root.addEventListener("keydown", (event) => {
      const isRunning = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter");
      if (!this.alone && !isRunning) event.stopPropagation();
    });
    this.frames.image.addEventListener("pointerup", () => {
      wrapper.focus({ preventScroll: true, focusVisible: false } as FocusOptions);
    });
    sendClicks(this.frames.image, (request) => this.link.send(request));
    const isZoomed = () => (this.frame?.pane?.zoom ?? 1) > 1;
    zoomOnWheel(this.frames.image, isZoomed, (request) => this.link.send(request), signal);

    const timer = setInterval(() => this.tick(), TICK_MS);
    const observer = new IntersectionObserver((entries) => {
      this.isPartlyInSight = entries.at(-1)?.isIntersecting ?? false;
      this.run?.overview.tick();
    });
    observer.observe(this.root);
    signal.addEventListener("abort", () => {
      observer.disconnect();
      clearInterval(timer);
    });
  }

  private show(frame: Frame): void {
    this.frame = frame;
    this.link.confirm(frame);
    this.player.show(frame);
    this.showHeader();
    this.overlay.show(frame);
    this.controls.show(frame);
    this.toolbar.show(frame);
    this.run?.overview.timeline.showFrame(frame);
    this.footer.countPass(frame);
    const { heading, pane, update } = frame;
    const subject = JSON.stringify([
      [heading?.tap, heading?.kind, update.rewound, update.frozen, update.locked, update.problem],
      [pane?.shape, pane?.slice, pane?.legend.low, pane?.legend.high, Boolean(pane?.nan)],
    ]);
    const showReadings = () => {
      this.legend.show(pane?.legend, update.locked);
      this.statistics.show(pane);
      this.footer.show(frame);
    };
    this.throttle(showReadings, subject !== this.subject);
    this.subject = subject;
  }

  /** Shows the run's state as soon as a frame arrives, since its image may be skipped. */
  private showRun({ update, heading }: Frame): void {
    const tap = heading?.tap ?? null;
    if (update.menus) this.menus.show(update.menus);
    if (!this.run) return;
    const { findings, overview, ranks } = this.run;
    const graph = this.graph instanceof LiveGraph ? this.graph : null;
    if (update.menus) ranks.offer("rank" in update.menus);
    this.toolbar.showRun(update.run);
    for (const each of [overview.layers.tree, findings, graph]) each?.showSelected(tap);
    for (const each of [findings, this.footer]) each.showCoverage(update.coverage);
    if (!update.findings) return;
    findings.show(update.findings);
    for (const each of [overview, graph]) each?.showFindings(update.findings);
  }

  /** Returns a word and a sentence for why no more frames can come, or empty ones if they can. */
  private whyStopped(): [word: string, sentence: string] {
    const closed = this.model.get("closed") as string;
    if (closed) return ["closed", closed];
    return this.isDisconnected() ? ["disconnected", DISCONNECTED] : ["", ""];
  }

  private showHeader(): void {
    this.header.show(this.frame, this.whyStopped()[0], this.run?.overview.timeline.isBehind);
    this.controls.showPlaying(this.player.playing);
  }

  private tick(): void {
    const [, why] = this.whyStopped();
    this.showHeader();
    this.footer.tick();
    this.run?.overview.tick();
    this.preview.tick(this.inSight, this.frame !== null);
    // Polled, because no event reports a new theme or pixel density in every front end.
    this.describeScreen();
    if (!this.alone) matchTheme(this.model, this.root);
    if (why) this.stop(why);
  }

  /** Leaves the last picture and its figures on show, and takes away whatever needs the kernel. */
  private stop(why: string): void {
    if (this.frame?.pane) this.footer.warn(why);
    else this.overlay.say(why);
    if (this.hasStopped) return;
    this.hasStopped = true;
    this.root.classList.add("actiscope-closed");
    const box = this.root.closest(".actiscope") ?? this.root;
    for (const each of box.querySelectorAll<HTMLSelectElement>("select, input"))
      each.disabled = true;
    const parts = ".actiscope-layers, .actiscope-drawer, .actiscope-timeline, .actiscope-panes";
    for (const each of this.root.querySelectorAll<HTMLElement>(parts)) each.inert = true;
  }

  private describeScreen(answers: number | null = null): void {
    const { width, height } = this.frames.image.getBoundingClientRect();
    const size = { width, height, ratio: window.devicePixelRatio };
    const visible = this.inSight && !document.hidden && width * height > 0;
    const screen = {
      ...size,
      background: this.background(),
      visible,
      listsTaps: this.listsTaps,
      mostBytes: isVsCode() ? VS_CODE_FRAME_BYTES : null,
      showsGraph: Boolean(this.graph?.isOpen),
      rankStatistic: this.run?.ranks.statistic ?? null,
    };
    const text = JSON.stringify(visible && screen);
    if (text !== this.described || answers !== null) {
      this.link.send({ type: "screen", ...screen, answers });
    }
    this.described = text;
  }

  private background(): number[] {
    const colour = getComputedStyle(this.root).backgroundColor.match(/[\d.]+/g) ?? [];
    return [0, 1, 2].map((part) => Math.round(Number(colour[part] ?? 255)));
  }

  private popOut(inBrowser: boolean): void {
    this.footer.tell("");
    // A desktop window is no use with a remote kernel, but VS Code allows no browser window.
    const wantsDesktop = isVsCode() || (!inBrowser && THIS_MACHINE.test(location.hostname));
    if (wantsDesktop && this.model.get("has_display")) {
      this.link.send({ type: "pop out", background: this.background() });
    } else if (!openPopup(this.model, this.root)) {
      this.footer.tell(
        isVsCode()
          ? "No window can be opened: VS Code allows no pop-ups, and the kernel's machine has no display."
          : "The browser blocked the window. Allow pop-ups for this page.",
      );
    }
  }

  private press(key: string, shift = false): void {
    if (key === "?" || (key === "Escape" && !this.keyList.hidden)) {
      this.keyList.hidden = !this.keyList.hidden;
    } else if (key === "Escape" && this.alone) window.close();
    else if (key.toLowerCase() === "p") this.player.toggle();
    else
      this.link.send({ type: "key", key: shift && key.startsWith("Arrow") ? `Shift+${key}` : key });
  }

  private handle(event: FrameBufferEvent): void {
    switch (event.type) {
      case "resize":
        this.describeScreen();
        break;
      case "show":
      case "hide":
        this.inSight = event.type === "show";
        this.describeScreen();
        break;
      case "pointer_down":
        this.dragFrom = [event.x, event.y];
        break;
      case "pointer_move":
        // A move can arrive after the press or release, so its own buttons decide if it is a drag.
        this.dragFrom = event.buttons.includes(1) ? (this.dragFrom ?? [event.x, event.y]) : null;
        this.move(event.x, event.y);
        break;
      case "pointer_leave":
        this.point(null);
        break;
      case "double_click":
        this.link.send({ type: "fit" });
        break;
      case "key_down":
        if (event.modifiers.every((key) => key === "Shift"))
          this.press(event.key, event.modifiers.length > 0);
        break;
    }
  }

  private move(x: number, y: number): void {
    if (this.dragFrom) {
      this.link.send({ type: "drag", dx: x - this.dragFrom[0], dy: y - this.dragFrom[1] });
      this.dragFrom = [x, y];
      this.point(null);
      return;
    }
    // jupyter_rfb delays moves a little, so one can arrive after the pointer has left.
    this.point(this.frames.image.matches(":hover") ? [x, y] : null);
  }

  private point(at: [number, number] | null): void {
    if (!at && !this.isPointing) return;
    this.isPointing = at !== null;
    this.overlay.point(this.hasStopped ? null : at);
    this.link.send({ type: "pointer", at });
  }
}
