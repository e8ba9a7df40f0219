/** Tests of the flow control and the dispatch of messages between a viewport and the kernel. */

import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { KernelLink, type Listener } from "../src/link";
import type { Frame, Model } from "../src/protocol";
import type { Request } from "../src/schema";
import { Random, sum } from "./helpers";

type Receiver = (message: object, buffers: DataView[]) => void;

/** A widget model that records what is sent, and lets a test act as the kernel. */
class FakeModel implements Model {
  closed = "";
  viewport = "";
  readonly sent: Request[] = [];
  readonly receivers = new Set<unknown>();

  get(name: string): unknown {
    return name === "closed" ? this.closed : undefined;
  }

  on(event: string, receiver: unknown): void {
    if (event === "msg:custom") this.receivers.add(receiver);
  }

  off(event: string, receiver: unknown): void {
    if (event === "msg:custom") this.receivers.delete(receiver);
  }

  send({ viewport, ...request }: Request & { viewport: string }): void {
    this.viewport = viewport;
    this.sent.push(request);
  }

  deliver(message: object, ...buffers: DataView[]): void {
    for (const receive of this.receivers)
      (receive as Receiver)({ viewport: this.viewport, ...message }, buffers);
  }
}

function setUp() {
  const model = new FakeModel();
  const heard: [keyof Listener, ...unknown[]][] = [];
  const names = [
    "frame",
    "rollCall",
    "audio",
    "notice",
    "graph",
    "file",
    "overview",
    "ranks",
  ] as const;
  const handlers = names.map((name) => [
    name,
    (...values: unknown[]) => heard.push([name, ...values]),
  ]);
  const link = new KernelLink(model, Object.fromEntries(handlers));
  // A first request tells the model the viewport's random name.
  link.send({ type: "fit" });
  model.sent.length = 0;
  return { link, model, sent: model.sent, heard, lastFrame: () => heard.at(-1)?.[1] as Frame };
}

const zoom = (factor: number, x = 0): Request => ({ type: "zoom", factor, x, y: 0 });
const drag = (dx: number, dy = 0): Request => ({ type: "drag", dx, dy });
const seen = (index: number): Request => ({ type: "seen", index, delay: 0.25 });
const frame = (index: number) => ({ update: { index }, delay: 0.25 }) as Frame;
const json = (value: unknown) =>
  new DataView(new TextEncoder().encode(JSON.stringify(value)).buffer);

beforeEach(() => {
  vi.useFakeTimers({ now: 1_700_000_000_000 });
});

afterEach(() => {
  vi.useRealTimers();
});

describe("gestures", () => {
  test("the first zoom goes at once, and the next are multiplied and sent 25 ms later", () => {
    const { link, sent } = setUp();
    for (const request of [zoom(2, 1), zoom(3, 2), zoom(5, 3)]) link.send(request);
    vi.advanceTimersByTime(24);
    expect(sent).toEqual([zoom(2, 1)]);
    vi.advanceTimersByTime(1);
    expect(sent).toEqual([zoom(2, 1), zoom(15, 3)]);
  });

  test("drags are added, and after a pause the next goes at once", () => {
    const { link, sent } = setUp();
    for (const request of [drag(1, 1), drag(2, -5), drag(3, 1)]) link.send(request);
    vi.advanceTimersByTime(50);
    expect(vi.getTimerCount()).toBe(0);
    link.send(drag(7));
    expect(sent).toEqual([drag(1, 1), drag(5, -4), drag(7)]);
  });

  test("a request of another kind does not overtake a waiting gesture", () => {
    const { link, sent } = setUp();
    const requests: Request[] = [zoom(2), zoom(3), drag(4), { type: "fit" }];
    for (const request of requests) link.send(request);
    expect(sent).toEqual(requests);
    vi.runAllTimers();
    expect(sent).toEqual(requests);
  });

  test("a confirmation does not flush a waiting gesture", () => {
    const { link, sent } = setUp();
    for (const request of [drag(1), drag(2), seen(9), drag(3)]) link.send(request);
    vi.runAllTimers();
    expect(sent).toEqual([drag(1), seen(9), drag(5)]);
  });

  test("a second of dragging at 1,000 events a second takes 41 messages", () => {
    const { link, sent } = setUp();
    for (let n = 0; n < 1000; n++) {
      link.send(drag(1));
      vi.advanceTimersByTime(1);
    }
    expect(sent).toHaveLength(41);
    expect(sum(sent.map((each) => (each.type === "drag" ? each.dx : NaN)))).toBe(1000);
  });

  test("merging never changes where the view is when a click lands", () => {
    // Zooms are powers of two and drags are integers, so that the arithmetic is exact.
    const replay = (requests: Request[]) => {
      let [scale, offset] = [1, 0];
      return requests.flatMap((each) => {
        if (each.type === "zoom") scale *= each.factor;
        if (each.type === "drag") offset += each.dx / scale;
        return each.type === "click" ? [[scale, offset]] : [];
      });
    };
    const click: Request = { type: "click", x: 0, y: 0 };
    const random = new Random(8);
    for (let round = 0; round < 50; round++) {
      const { link, sent } = setUp();
      const requests = Array.from({ length: 40 }, () => {
        const kind = random.below(10);
        if (kind < 4) return zoom(random.below(2) ? 2 : 0.5);
        return kind < 8 ? drag(random.below(21) - 10) : kind < 9 ? seen(0) : click;
      }).concat(click);
      for (const request of requests) {
        link.send(request);
        vi.advanceTimersByTime(random.below(15));
      }
      expect(replay(sent)).toEqual(replay(requests));
    }
  });
});

describe("confirmations", () => {
  test("at most one goes every 90 ms, for the newest frame", () => {
    const { link, sent } = setUp();
    for (const index of [1, 2, 3]) link.confirm(frame(index));
    vi.advanceTimersByTime(89);
    expect(sent).toEqual([seen(1)]);
    vi.advanceTimersByTime(1);
    expect(sent).toEqual([seen(1), seen(3)]);
  });

  test("none is repeated, and after a pause the next goes at once", () => {
    const { link, sent } = setUp();
    link.confirm(frame(1));
    vi.runAllTimers();
    link.confirm(frame(2));
    expect(sent).toEqual([seen(1), seen(2)]);
  });
});

describe("closing", () => {
  test("close says so and stops listening", () => {
    const { link, model, sent } = setUp();
    link.close();
    expect([sent, model.receivers.size]).toEqual([[{ type: "gone" }], 0]);
  });

  test("nothing is sent to a closed scope", () => {
    const { link, model, sent } = setUp();
    model.closed = "This scope is closed.";
    link.send({ type: "fit" });
    expect(sent).toEqual([]);
  });

  test("a failed send is dropped, and later ones still go", () => {
    const { link, model, sent } = setUp();
    vi.spyOn(model, "send").mockImplementationOnce(() => {
      throw new Error("The kernel is dead");
    });
    link.send({ type: "fit" });
    link.send({ type: "save" });
    expect(sent).toEqual([{ type: "save" }]);
  });
});

describe("incoming messages", () => {
  const buffer = json({ status: "étape 3" });

  test.each([
    [{ type: "notice", text: "Saved" }, ["notice", "Saved"]],
    [{ type: "graph" }, ["graph", { status: "étape 3" }]],
    [{ type: "file" }, ["file", buffer]],
    [{ type: "ranks", map: null }, ["ranks", null, [buffer]]],
    [{ type: "audio", rate: 8000 }, ["audio", expect.objectContaining({ rate: 8000 }), buffer]],
    [
      { type: "overview", cursor: 4 },
      ["overview", expect.objectContaining({ cursor: 4 }), [buffer]],
    ],
  ])("%o reaches only the viewport that it names", (message, call) => {
    const { model, heard } = setUp();
    model.deliver({ ...message, viewport: "another" }, buffer);
    expect(heard).toEqual([]);
    model.deliver(message, buffer);
    expect(heard).toEqual([call]);
  });

  test("a roll call reaches every viewport", () => {
    const { model, heard } = setUp();
    model.deliver({ type: "roll call", index: 7, viewport: undefined });
    expect(heard).toEqual([["rollCall", 7]]);
  });
});

describe("frames", () => {
  /** Returns an update that was sent `transit` seconds ago by the browser's clock. */
  const update = (transit = 0, fields = {}) => ({
    type: "caption",
    timestamp: Date.now() / 1000 - transit,
    active: 0,
    panes: [],
    ...fields,
  });

  test("a frame has the active pane, and the image if there is one", () => {
    const { model, heard, lastFrame } = setUp();
    const image = new DataView(new ArrayBuffer(4));
    const fields = { type: "framebufferdata", active: 1, panes: [{ tap: "a" }, { tap: "b" }] };
    model.deliver(update(0, fields), image, json([null, { slice: "[0]" }]));
    expect(lastFrame()).toMatchObject({ heading: { tap: "b" }, pane: { slice: "[0]" } });
    expect(heard[0]?.[2]).toBe(image);

    model.deliver(update(), json([]));
    expect([lastFrame().heading, lastFrame().pane, heard[1]?.[2]]).toEqual([
      undefined,
      null,
      undefined,
    ]);
  });

  test("a frame for every viewport is shown, and one for another viewport is not", () => {
    const { model, heard } = setUp();
    for (const viewport of ["another", "*"]) model.deliver(update(0, { viewport }), json([]));
    expect(heard.map(([, frame]) => (frame as Frame).update.viewport)).toEqual(["*"]);
  });

  test.each([0, 3600, -3600])(
    "delay is relative to the quickest frame, with clocks %d s apart",
    (offset) => {
      const { model, lastFrame } = setUp();
      const delays = [0.3, 0.8, 0.1, 0.3].map((latency) => {
        model.deliver(update(offset + latency), json([]));
        return lastFrame().delay;
      });
      expect(delays).toEqual([0, 0.5, 0, 0.2].map((each) => expect.closeTo(each, 5)));
    },
  );

  test("clocks may drift by a millisecond a second before that counts as delay", () => {
    const { model, lastFrame } = setUp();
    model.deliver(update(0), json([]));
    vi.advanceTimersByTime(100_000);
    model.deliver(update(0.25), json([]));
    expect(lastFrame().delay).toBeCloseTo(0.15, 5);
  });

  test("a tensor's age includes the frame's delay", () => {
    const { model, lastFrame } = setUp();
    model.deliver(update(0), json([]));
    model.deliver(update(0.5, { panes: [{ when: { age: 2 } }] }), json([null]));
    expect(performance.now() - lastFrame().takenAt).toBeCloseTo(2500);
  });
});
