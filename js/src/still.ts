/** The entry point of an exported run, a page with no kernel whose content ui/export.py writes. */

import { add, addButton, addElement } from "./dom";
import { FindingList } from "./findings";
import { Footer } from "./footer";
import { Header } from "./header";
import { Layout } from "./layout";
import { ColourBar } from "./legend";
import { Overlay } from "./overlay";
import { Overview } from "./overview";
import { MOST_PANES } from "./panes";
import type { Frame } from "./protocol";
import type { ExportContent, ExportedPicture, FrameUpdate, PaneHeading, Request } from "./schema";
import { StatsPanel } from "./statistics";
import "./widget.css";
import "./run.css";
import "./layout.css";
import "./still.css";

type Asked = Extract<Request, { type: "overview" }>;

/** The exported page. It answers its controls' requests from the embedded content. */
class ExportedPage {
  private readonly back: HTMLElement;
  private readonly overview: Overview;
  private readonly header: Header;
  private readonly image: HTMLImageElement;
  private readonly overlay: Overlay;
  private readonly legend: ColourBar;
  private readonly statistics: StatsPanel;
  private readonly footer: Footer;
  private readonly places: Map<string, number>;
  private picture: ExportedPicture;
  private asked: Asked | null = null;

  constructor(private readonly content: ExportContent) {
    this.picture = content.view;
    this.places = new Map(content.overview.rows.map(([tap], at) => [tap, at]));
    const handle = (request: Request) => this.handle(request);
    const layout = new Layout(addElement(document.body, "main", "view"), true);
    const { toolbar, banners, main } = layout;
    addElement(toolbar, "h1", "run-title", content.title);
    add(toolbar, "written", `written by actiscope, ${content.written}`);
    this.back = addButton(toolbar, "back", "Back to the opening picture", () =>
      this.show(content.view),
    );
    const findings = new FindingList(toolbar, banners, handle, (chart) =>
      this.overview.open(chart),
    );
    banners.append(findings.popover.panel);
    this.overview = new Overview(layout, handle, () => true, false);
    add(banners, "problem", content.notice).role = "note";
    if (!content.notice.includes(content.ending)) add(banners, "ending", content.ending);
    this.header = new Header(main, false);
    const picture = add(main, "picture");
    this.image = addElement(picture, "img", "image");
    this.overlay = new Overlay(picture, handle);
    const readings = add(main, "readings");
    this.legend = new ColourBar(readings, handle);
    this.statistics = new StatsPanel(readings);
    this.footer = new Footer(layout, "");

    findings.showCoverage(content.coverage);
    this.footer.showCoverage(content.coverage);
    findings.show(content.findings);
    findings.popover.open(content.findings.list.length > 0);
    this.overview.showFindings(content.findings);
    this.show(content.view);
    this.overview.open();
  }

  private get tap(): string | null {
    return this.picture.headings[this.picture.active]?.tap ?? null;
  }

  private handle(request: Request): void {
    const { content } = this;
    if (request.type === "select") {
      this.showTap(request.tap);
    } else if (request.type === "cell") {
      const band =
        content.overview.charts[this.asked?.statistic ?? ""]?.chart?.bands[request.band ?? -1];
      if (band) this.showTap(band.first);
    } else if (request.type === "finding") {
      const own = content.evidence.find(
        ([kind, tap, pass]) =>
          kind === request.kind && tap === request.tap && pass === request.pass,
      );
      if (own) this.show(own[3]);
      else this.showTap(request.tap);
      this.image.scrollIntoView({ block: "nearest" });
    } else if (request.type === "key") {
      this.show({ ...this.picture, active: Number(request.key) - 1 });
    } else if (request.type === "overview") {
      // The overview asks again after every answer, so a repeated request is ignored.
      if (JSON.stringify(request) === JSON.stringify(this.asked)) return;
      this.asked = request;
      queueMicrotask(() => this.answer(request));
    }
  }

  private showTap(tap: string): void {
    const { view, taps } = this.content;
    const [width, height] = view.size;
    const message = "No picture of this layer was exported with this page.";
    const heading = {
      tap,
      kind: "output",
      title: "output",
      waveform: null,
      message,
      when: null,
      mark: null,
    };
    const headings: PaneHeading[] = [{ ...heading, box: [0, 0, width, height] }];
    const none = { ...view, image: null, active: 0, headings, panes: [] };
    this.show(taps.find(([name]) => name === tap)?.[1] ?? none);
  }

  private show(picture: ExportedPicture): void {
    this.picture = picture;
    const frame = frameOf(picture);
    this.image.hidden = !picture.image;
    if (picture.image) this.image.src = picture.image;
    this.image.alt = `A picture of ${this.tap}`;
    this.back.hidden = picture.headings === this.content.view.headings;
    this.header.show(frame, "closed");
    this.overlay.show(frame);
    this.legend.show(frame.pane?.legend, false);
    this.statistics.show(frame.pane);
    this.footer.showNotes(
      frame,
      picture.squeezed && "image quality is lowered to keep this page small",
    );
    this.overview.layers.tree.showSelected(this.tap);
    if (this.asked) this.answer({ ...this.asked, afresh: false });
  }

  private answer({ statistic, rows, afresh, isSorted }: Asked): void {
    const { places, tap } = this;
    const { overview } = this.content;
    const {
      chart = null,
      buffers = [],
      sparks = [],
      values = [],
      bands = [],
    } = overview.charts[statistic] ?? {};
    const [, distribution = null, cells = ""] =
      overview.distributions.find(([name]) => name === tap) ?? [];
    const selected = bands[places.get(tap ?? "") ?? -1] ?? [];
    const valueAt = (name: string) => values[places.get(name) ?? -1] ?? null;
    const listed = rows.flatMap((name) => {
      const at = places.get(name) ?? -1;
      const row = overview.rows[at]?.[1];
      const statistics = { ...row?.statistics, [statistic]: valueAt(name) };
      return row ? [[name, { ...row, statistics, spark: sparks[at] ?? [] }]] : [];
    });
    this.overview.show(
      {
        type: "overview",
        viewport: "",
        ...(afresh ? { tree: overview.tree, timeline: overview.timeline } : {}),
        chart: chart && { ...chart, selected, distribution },
        rows: Object.fromEntries(listed),
        values: isSorted ? overview.tree.map(([name]) => valueAt(name)) : null,
        scalars: overview.scalars,
        signals: Object.keys(overview.charts),
      },
      [...buffers, cells].map(decoded),
    );
  }
}

function frameOf({ headings, panes, active, size }: ExportedPicture): Frame {
  const isLayer = headings.length > MOST_PANES;
  const update = { panes: headings, active, size, isLayer } as FrameUpdate;
  const pane = panes[active] ?? null;
  return { update, heading: headings[active], pane, panes, takenAt: 0, delay: 0 };
}

function decoded(text: string): DataView {
  return new DataView(Uint8Array.from(atob(text), (each) => each.charCodeAt(0)).buffer);
}

new ExportedPage(JSON.parse(document.getElementById("actiscope-content")?.textContent ?? ""));
