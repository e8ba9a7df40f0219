// src/dom.ts
var SVG = "http://www.w3.org/2000/svg";
function add(parent, name, text = "") {
  return addElement(parent, "div", name, text);
}
function addShape(parent, tag, attributes) {
  const shape = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  parent.append(shape);
  return shape;
}
function addElement(parent, tag, name, text = "") {
  const child = document.createElement(tag);
  child.className = `actiscope-${name}`;
  child.textContent = text;
  parent.append(child);
  return child;
}
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
function press(button, isOn) {
  if (button.ariaPressed !== String(isOn)) button.ariaPressed = String(isOn);
}
function whenChanged(rebuild) {
  let last;
  return (value) => {
    const now = JSON.stringify(value);
    if (now !== last) rebuild(value);
    last = now;
  };
}
function addButton(parent, name, text, onClick) {
  const button = addElement(parent, "button", name, text);
  button.addEventListener("click", onClick);
  return button;
}

// src/format.ts
var COUNT = new Intl.NumberFormat("en-US");
var KINDS = {
  grad: "gradient",
  input_grad: "input's gradient",
  weight: "weights"
};
function kindName(kind) {
  return KINDS[kind] ?? kind;
}
function count(value) {
  return COUNT.format(value);
}
function figure(value) {
  if (value === null) return "–";
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(4));
  if (Number.isInteger(value) && size < 1e6) return String(value);
  return size < 1e-3 || size >= 1e5 ? rounded.toExponential() : String(rounded);
}
function brief(value) {
  const size = Math.abs(value);
  if (size >= 100 && size < 1e4) return String(Math.round(value));
  const isPlain = size === 0 || size >= 0.01 && size < 100;
  return isPlain ? String(Number(value.toPrecision(2))) : value.toExponential(1).replace("+", "");
}
function percent(share2) {
  if (share2 > 0 && share2 < 1e-3) return "<0.1%";
  if (share2 < 1 && share2 > 0.999) return ">99.9%";
  return `${Number((100 * share2).toFixed(1))}%`;
}
function megabytes(bytes) {
  return `${count(Math.ceil(bytes / 1e6))} MB`;
}
function age(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s ago`;
  if (seconds < 120) return `${Math.round(seconds)} s ago`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min ago`;
  return `${Math.round(seconds / 3600)} h ago`;
}

// src/slider.ts
var SETTLING_MS = 600;
var Slider = class {
  input;
  movedAt = Number.NEGATIVE_INFINITY;
  constructor(parent, label, move) {
    this.input = addElement(parent, "input", "slider");
    this.input.type = "range";
    this.input.ariaLabel = label;
    this.input.addEventListener("input", () => {
      this.movedAt = performance.now();
      move(this.input.valueAsNumber);
    });
  }
  letGo() {
    this.movedAt = Number.NEGATIVE_INFINITY;
  }
  show(at, last) {
    if (this.input.max !== String(last)) this.input.max = String(last);
    const isSettled = performance.now() > this.movedAt + SETTLING_MS;
    if (isSettled && this.input.valueAsNumber !== at) this.input.valueAsNumber = at;
  }
};

// src/axes.ts
var ROLES = ["rows", "columns", "tiles", "slider", "mean", "max", "abs-max", "std"];
var Axes = class {
  /** For other buttons. */
  bar;
  guessed;
  toggle;
  editor;
  dims;
  pattern;
  complaint;
  showNames;
  openFor;
  chips = [];
  constructor(parent, send) {
    this.bar = add(parent, "axes");
    const list = add(this.bar, "chips");
    this.guessed = add(this.bar, "guessed", "names guessed");
    this.toggle = addButton(this.bar, "edit", "Edit axes", () => this.open(!this.isOpen));
    this.editor = add(parent, "editor");
    this.dims = new Field(
      this.editor,
      "Names",
      (text) => send({ type: "type", field: "dims", text })
    );
    this.pattern = new Field(
      this.editor,
      "Pattern",
      (text) => send({ type: "type", field: "pattern", text })
    );
    this.pattern.input.placeholder = "b (h w) c -> b c h w, h=14";
    this.complaint = add(this.editor, "complaint");
    this.complaint.role = "alert";
    this.open(false);
    this.showNames = whenChanged((names) => {
      list.replaceChildren();
      this.chips = names.map((name) => new Chip(list, name, send));
    });
    this.openFor = whenChanged((text) => text && this.open(true));
  }
  show({ update, pane }) {
    if (pane) this.showNames(pane.axes.map((axis) => axis.name));
    for (const [position, chip] of this.chips.entries()) chip.show(pane?.axes[position]);
    const hasNames = pane?.axes.some((axis) => !/^axis\d/.test(axis.name));
    this.guessed.hidden = !(hasNames && update.guessed && !update.pattern);
    const [field, complaint] = update.complaint ?? [null, ""];
    this.dims.input.placeholder = update.guessed ? update.dims : "";
    this.dims.show(update.guessed ? "" : update.dims, field === "dims");
    this.pattern.show(update.pattern, field === "pattern");
    write(this.complaint, complaint);
    this.openFor(update.pattern + complaint);
  }
  get isOpen() {
    return !this.editor.hidden;
  }
  open(open) {
    this.editor.hidden = !open;
    this.toggle.ariaExpanded = String(open);
  }
};
var Chip = class {
  root;
  length;
  slider;
  at;
  showRole;
  isSample = false;
  constructor(parent, name, send) {
    this.root = add(parent, "chip");
    add(this.root, "axis", name);
    this.length = add(this.root, "caption");
    const select = addElement(this.root, "select", "role");
    select.ariaLabel = `${name} axis`;
    select.addEventListener("change", () => send({ type: "role", axis: name, role: select.value }));
    this.slider = new Slider(
      this.root,
      `${name} index`,
      (at) => send({ type: "slide", axis: name, isSample: this.isSample, at })
    );
    this.at = add(this.root, "at");
    this.showRole = whenChanged((role) => {
      const roles = /* @__PURE__ */ new Set([...ROLES, role]);
      select.replaceChildren(...[...roles].map((each) => new Option(each, each)));
      select.value = role;
    });
  }
  show(axis) {
    this.root.style.visibility = axis ? "" : "hidden";
    if (!axis) return;
    this.isSample = axis.isSample;
    write(this.length, count(axis.length));
    this.showRole(axis.role);
    const slides = axis.role === "slider" && axis.length > 1;
    this.slider.input.hidden = this.at.hidden = !slides;
    this.slider.show(axis.at, axis.length - 1);
    write(this.at, String(axis.at));
  }
};
var Field = class {
  input;
  showText;
  constructor(parent, name, enter) {
    const label = addElement(parent, "label", "field", name);
    this.input = addElement(label, "input", "typed");
    this.input.spellcheck = false;
    this.input.addEventListener("change", () => enter(this.input.value));
    this.showText = whenChanged((text) => {
      this.input.value = text;
    });
  }
  show(text, wrong) {
    this.showText(text);
    this.input.ariaInvalid = String(wrong);
  }
};

// src/figures.ts
var FIGURES = {
  shape: (pane) => pane.shape.join(" × ") || "scalar",
  dtype: (pane) => pane.dtype,
  device: (pane) => pane.device,
  NaN: (pane) => count(pane.nan),
  Inf: (pane) => count(pane.inf),
  min: (pane) => figure(pane.min),
  max: (pane) => figure(pane.max),
  mean: (pane) => figure(pane.mean),
  std: (pane) => figure(pane.std),
  zeros: (pane) => percent(pane.zeros / pane.counted)
};
var Figures = class {
  cells = /* @__PURE__ */ new Map();
  constructor(parent) {
    const root = add(parent, "figures");
    for (const name of Object.keys(FIGURES)) {
      const cell = add(root, "figure");
      cell.dataset.name = name;
      add(cell, "caption", name);
      this.cells.set(name, add(cell, "number", "–"));
    }
  }
  show(pane) {
    for (const [name, cell] of this.cells) write(cell, (pane && FIGURES[name]?.(pane)) ?? "–");
    this.cells.get("NaN")?.classList.toggle("actiscope-alarm", Boolean(pane?.nan));
    this.cells.get("Inf")?.classList.toggle("actiscope-alarm", Boolean(pane?.inf));
  }
};

// src/findings.ts
var KINDS2 = {
  nonfinite: "NaN or Inf",
  dead_units: "Dead units",
  saturated: "Saturated",
  exploding: "Exploding",
  vanishing_gradient: "Vanishing gradient",
  no_gradient: "No gradient",
  collapsed: "Collapsed",
  outlier_channels: "Outlier channels",
  near_overflow: "Near overflow"
};
var FindingList = class {
  constructor(bar, parent, send) {
    this.send = send;
    this.badge = addButton(bar, "badge", "No findings", () => {
      this.list.hidden = !this.list.hidden;
      this.badge.ariaExpanded = String(!this.list.hidden);
    });
    this.badge.ariaExpanded = "false";
    this.badge.ariaLive = "polite";
    this.list = add(parent, "findings");
    this.list.hidden = true;
    this.show = whenChanged((findings) => this.rebuild(findings));
  }
  send;
  show;
  badge;
  list;
  rebuild({ list, muted }) {
    const first = list.find((each) => each.ongoing && each.level === "warning") ?? list[0];
    const more = list.length > 1 ? ` +${list.length - 1}` : "";
    write(this.badge, first ? `${KINDS2[first.kind]} at ${first.tap}${more}` : "No findings");
    this.badge.dataset.level = first ? levelOf(first) : "";
    this.list.replaceChildren();
    for (const finding of list) this.addFinding(finding);
    if (!list.length) add(this.list, "caption", "Nothing has been found wrong so far.");
    if (muted) addButton(this.list, "unmute", `Unmute ${muted}`, () => this.send({ type: "mute" }));
  }
  addFinding(finding) {
    const { kind, tap } = finding;
    const row = add(this.list, "finding");
    row.dataset.level = levelOf(finding);
    const body = add(row, "account");
    body.addEventListener("click", () => {
      if (!getSelection()?.toString()) this.send({ type: "finding", kind, tap });
    });
    addElement(body, "b", "what", `${KINDS2[kind]} at ${tap}`);
    const over = finding.ongoing ? "" : ", now over";
    addElement(
      body,
      "span",
      "caption",
      ` ${finding.level}, from step ${count(finding.step)}${over}`
    );
    add(body, "evidence", finding.message);
    add(body, "advice", finding.advice);
    addButton(row, "show", "Show", () => this.send({ type: "finding", kind, tap }));
    addButton(row, "mute", "Mute", () => this.send({ type: "mute", kind, tap }));
  }
};
function levelOf(finding) {
  return finding.ongoing ? finding.level : "over";
}

// src/footer.ts
var RATE_WINDOW = 2e3;
var Footer = class {
  notes;
  rate;
  cost;
  memory;
  route;
  problem;
  showMarks;
  notice = "";
  lastPass;
  arrivals = [];
  constructor(parent) {
    const root = add(parent, "footer");
    const marks = add(root, "marks");
    this.notes = add(root, "notes");
    const meters = add(root, "meters");
    this.rate = add(meters, "rate");
    this.rate.title = "New passes shown each second";
    this.cost = add(meters, "cost");
    this.cost.title = "The share of the training thread's last few seconds spent in actiscope's hooks";
    this.memory = add(meters, "memory");
    this.route = add(meters, "route");
    this.problem = add(parent, "problem");
    this.showMarks = whenChanged((list) => {
      marks.replaceChildren();
      for (const [colour, text] of list)
        add(marks, "mark", text).style.setProperty("--mark", colour);
    });
  }
  show({ update, heading, pane }) {
    const pass = heading?.moment?.pass;
    if (pass !== this.lastPass) this.arrivals.push(performance.now());
    this.lastPass = pass;
    this.rate.hidden = Boolean(pane) && pass === void 0;
    this.showMarks(pane?.legend.marks ?? []);
    const notes = [
      pane && pane.zoom > 1 && `zoom ${figure(Number(pane.zoom.toFixed(1)))}×, double-click to fit`,
      ...pane?.notes ?? [],
      heading?.waveform === "too large" && "too little was kept for a spectrogram",
      pane && update.squeezed && "coarser to suit the connection"
    ];
    write(this.notes, notes.filter(Boolean).join(" · "));
    const starting = update.onCredit ? " (starting)" : "";
    write(this.cost, update.cost === null ? "" : `cost ${percent(update.cost)}${starting}`);
    this.showMemory(update.bytes);
    write(this.route, `${update.route[0]} route`);
    this.route.title = update.route[1];
    this.warn(update.problem ?? this.notice);
  }
  showMemory({ host, ring, process }) {
    const gpu = ring + (process ?? 0);
    write(this.memory, `host ${megabytes(host)}${gpu ? `, GPU ${megabytes(gpu)}` : ""}`);
    const parts = [
      `Host: ${megabytes(host)} of values, kept or on their way.`,
      ring && `GPU: ${megabytes(ring)} for the ring.`,
      process && `GPU: about ${megabytes(process)} for the renderer's contexts and buffers.`
    ];
    this.memory.title = parts.filter(Boolean).join("\n");
  }
  /** Of something that the user just asked for. It stays until it is replaced. */
  tell(notice) {
    this.notice = notice;
    this.warn(notice);
  }
  warn(problem) {
    write(this.problem, problem);
  }
  tick() {
    const now = performance.now();
    this.arrivals = this.arrivals.filter((time) => time > now - RATE_WINDOW);
    const rate = 1e3 * this.arrivals.length / RATE_WINDOW;
    write(this.rate, `${rate < 5 ? rate : Math.round(rate)} fps`);
  }
};

// src/framebuffer.ts
var FrameBuffer = class {
  /** `onShown` is called as each image appears, so that the text never runs ahead of it. */
  constructor(parent, model, onEvent, onShown) {
    this.onShown = onShown;
    const theirs = createFrameBuffer();
    this.close = theirs.initialize({
      model: {
        get: (name) => model.get(name),
        on: (event, listener) => {
          if (event === "msg:custom") this.feed = listener;
        },
        set: () => {
        },
        save_changes: () => {
        },
        send: onEvent
      }
    });
    theirs.render({ el: parent });
    this.wrapper = parent.querySelector(".renderview-wrapper");
    this.image = parent.querySelector("img");
    this.image.addEventListener("load", () => this.loaded());
    this.image.addEventListener("error", () => this.loaded());
  }
  onShown;
  wrapper;
  image;
  close;
  feed = () => {
  };
  loading = null;
  next = null;
  show(frame, image) {
    if (!image) {
      const latest = this.next ?? this.loading;
      if (latest) latest.frame = frame;
      else this.onShown(frame);
    } else if (this.loading) {
      this.next = { frame, image, mimetype: frame.update.mimetype };
    } else {
      this.load({ frame, image, mimetype: frame.update.mimetype });
    }
  }
  load(picture) {
    this.loading = picture;
    const { buffer, byteOffset, byteLength } = picture.image;
    const own = new DataView(buffer.slice(byteOffset, byteOffset + byteLength));
    this.feed({ type: "framebufferdata", mimetype: picture.mimetype }, [own]);
  }
  loaded() {
    if (!this.loading || !this.image.src.startsWith("blob:")) return;
    const [shown, next] = [this.loading, this.next];
    this.loading = this.next = null;
    this.onShown(shown.frame);
    if (next) this.load(next);
  }
};

// src/header.ts
var LIVE_SECONDS = 2;
var Header = class {
  constructor(parent, actions) {
    this.actions = actions;
    const root = add(parent, "header");
    this.tap = add(root, "name");
    this.subject = add(root, "subject");
    this.play = addButton(root, "play", "", () => actions.press("p"));
    this.waveform = addButton(root, "waveform", "", () => actions.press("w"));
    this.moment = add(root, "moment");
    this.age = add(root, "age");
    this.lamp = add(root, "lamp");
    this.layer = addButton(root, "layer", "Layer view", () => actions.press("a"));
    this.layer.title = "This layer's input, weight and output, above their gradients";
    this.popOut = addButton(
      root,
      "pop-out",
      "Pop out",
      (event) => actions.popOut?.(event.shiftKey)
    );
    this.popOut.title = "Show this in a window of its own. With Shift, always in a browser window";
  }
  actions;
  tap;
  subject;
  moment;
  age;
  lamp;
  play;
  waveform;
  layer;
  popOut;
  show(frame, closed, playing) {
    const heading = frame?.heading;
    const moment = heading?.moment;
    write(this.tap, heading?.tap ?? "");
    const kind = heading?.tap ? kindName(heading.kind) : "";
    write(this.subject, `${kind} ${frame?.pane?.slice ?? ""}`.trim());
    const waveform = closed ? null : heading?.waveform;
    this.play.hidden = waveform !== "spectrogram";
    this.waveform.hidden = waveform !== "spectrogram" && waveform !== "values";
    this.layer.hidden = closed || !frame?.update.run;
    press(this.layer, Boolean(frame?.update.isLayer));
    this.popOut.hidden = closed || !this.actions.popOut;
    write(this.play, playing ? "Stop" : "Play Waveform");
    write(this.waveform, waveform === "values" ? "Spectrogram" : "Values");
    const step = moment?.step == null ? [] : [`step ${count(moment.step)}`];
    const parts = moment ? [moment.phase, ...step, `pass ${count(moment.pass)}`] : [];
    write(this.moment, parts.join(" · "));
    const seconds = frame && moment ? (performance.now() - frame.takenAt) / 1e3 : null;
    write(this.age, seconds === null ? "" : age(seconds));
    const moving = seconds !== null && seconds < LIVE_SECONDS ? "live" : "waiting";
    const held = frame?.update.run?.[0] === "paused" ? "paused" : frame?.update.frozen && "frozen";
    const [stops, at] = frame?.update.timeline ?? [0, 0];
    const state = closed ? "closed" : held || (at < stops ? "rewound" : moving);
    this.lamp.hidden = !closed && Boolean(frame?.pane) && !moment;
    write(this.lamp, state);
    this.lamp.dataset.state = state;
  }
};

// src/keys.ts
function addKeyList(parent) {
  const list = add(parent, "keys");
  for (const [key, effect] of KEYS) {
    add(list, "key", key);
    add(list, "effect", effect);
  }
  list.hidden = true;
  return list;
}

// src/legend.ts
var KEY_STEP = 0.05;
var KEYS2 = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
var NARROWEST = 0.01;
var Legend = class {
  constructor(parent, send) {
    this.send = send;
    this.root = add(parent, "legend");
    const axis = add(this.root, "axis-box");
    axis.title = "Bar heights are the square roots of the counts; the ends hold what is clipped";
    this.chart = addShape(axis, "svg", { preserveAspectRatio: "none" });
    this.bars = addShape(this.chart, "path", {});
    const bar = add(axis, "bar");
    this.handles = [0, 1].map((end) => this.addHandle(axis, end));
    const limits = add(axis, "limits");
    this.low = add(limits, "low");
    this.basis = add(limits, "basis");
    this.high = add(limits, "high");
    this.lock = addButton(this.root, "lock", "Lock", () => send({ type: "key", key: "l" }));
    this.lock.title = "Hold the colour limits, so that drift shows";
    this.showGradient = whenChanged((stops) => {
      bar.style.background = `linear-gradient(to right, ${stops.join()})`;
    });
    this.show(void 0, false);
  }
  send;
  root;
  chart;
  bars;
  handles;
  low;
  basis;
  high;
  lock;
  showGradient;
  legend;
  /** The axis stands still under a drag, though the picture follows it. */
  dragged;
  show(legend, locked) {
    this.root.style.visibility = legend ? "" : "hidden";
    this.legend = legend;
    if (!legend) return;
    for (const [end, label] of [this.low, this.high].entries()) {
      const limit = end ? legend.high : legend.low;
      write(label, `${figure(limit)} ${legend.unit}`.trim());
      this.handles[end]?.setAttribute("aria-valuenow", String(limit));
    }
    this.lock.ariaPressed = String(locked);
    this.lock.style.visibility = legend.unit ? "hidden" : "";
    if (!this.dragged) this.draw(legend);
  }
  draw(legend) {
    const most = Math.max(...legend.counts, 1);
    const heights = legend.counts.map((n) => n ? Math.max(Math.sqrt(n / most), 0.04) : 0);
    const outline = heights.map((height) => `V${(1 - height).toFixed(3)}h1`).join("");
    this.chart.setAttribute("viewBox", `0 0 ${heights.length} 1`);
    this.bars.setAttribute("d", `M0 1${outline}V1z`);
    const width = 100 / legend.gradient.length;
    const steps = legend.gradient.map((colour, n) => `${colour} ${n * width}% ${(n + 1) * width}%`);
    this.showGradient(legend.stepped ? steps : legend.gradient);
    const from = legend.estimatedFrom;
    write(this.basis, from ? `estimate, n = ${count(from)}` : "");
  }
  addHandle(axis, end) {
    const handle = add(axis, "handle");
    Object.assign(handle, { role: "slider", tabIndex: 0, title: "Drag to set this limit" });
    handle.ariaLabel = end ? "Upper colour limit" : "Lower colour limit";
    handle.style.left = `${100 * end}%`;
    handle.addEventListener("keydown", (event) => {
      const direction = KEYS2[event.key];
      if (!direction || !this.legend) return;
      event.preventDefault();
      this.move(this.legend, end, end + direction * KEY_STEP);
    });
    handle.addEventListener("pointerdown", (event) => {
      this.dragged = this.legend;
      handle.setPointerCapture(event.pointerId);
    });
    handle.addEventListener("pointermove", (event) => {
      if (!this.dragged) return;
      const { left, width } = axis.getBoundingClientRect();
      const share2 = this.move(this.dragged, end, (event.clientX - left) / width);
      handle.style.left = `${100 * Math.min(Math.max(share2, 0), 1)}%`;
    });
    handle.addEventListener("lostpointercapture", () => {
      this.dragged = void 0;
      handle.style.left = `${100 * end}%`;
      if (this.legend) this.draw(this.legend);
    });
    return handle;
  }
  /** Past its end of the bar, a handle widens the range. Returns the share that it went to. */
  move(legend, end, wanted) {
    const other = legend.diverging ? 0.5 : 1 - end;
    const share2 = end ? Math.max(wanted, other + NARROWEST) : Math.min(wanted, other - NARROWEST);
    const limit = Number(valueAt(legend, share2).toPrecision(6));
    const opposite = legend.diverging ? -limit : end ? legend.low : legend.high;
    this.send({ type: "limits", low: end ? opposite : limit, high: end ? limit : opposite });
    return share2;
  }
};
function valueAt({ low, high, diverging, logRange }, share2) {
  let position = diverging ? 2 * share2 - 1 : share2;
  if (logRange) {
    position = Math.sign(position) * Math.expm1(Math.abs(position) * Math.log1p(logRange)) / logRange;
  }
  return diverging ? position * high : low + position * (high - low);
}

// src/link.ts
var DRIFT = 1e-3;
var CONFIRM_MS = 90;
var GESTURE_MS = 25;
var Link = class {
  constructor(model, listener) {
    this.model = model;
    this.listener = listener;
    model.on("msg:custom", this.receive);
  }
  model;
  listener;
  name = Math.random().toString(36).slice(2);
  /** The least that arrival time minus sending time has been: clock offset plus latency. */
  quickest = Number.POSITIVE_INFINITY;
  heardAt = 0;
  unconfirmed = null;
  resting = false;
  held = null;
  isHolding = false;
  /** A gesture makes more events than there are frames, and each message costs as a frame does. */
  send(request) {
    const { held } = this;
    if (held?.type === "zoom" && request.type === "zoom") {
      this.held = { ...request, factor: held.factor * request.factor };
    } else if (held?.type === "drag" && request.type === "drag") {
      this.held = { ...request, dx: held.dx + request.dx, dy: held.dy + request.dy };
    } else if (request.type === "zoom" || request.type === "drag") {
      if (held) this.post(held);
      this.held = request;
      if (!this.isHolding) this.release();
    } else {
      if (held && request.type !== "seen") {
        this.post(held);
        this.held = null;
      }
      this.post(request);
    }
  }
  release() {
    this.isHolding = this.held !== null;
    if (!this.held) return;
    this.post(this.held);
    this.held = null;
    setTimeout(() => this.release(), GESTURE_MS);
  }
  post(request) {
    if (this.model.get("closed")) return;
    try {
      this.model.send({ ...request, view: this.name });
    } catch {
    }
  }
  confirm(frame) {
    this.unconfirmed = frame;
    if (!frame || this.resting) return;
    this.send({ type: "seen", index: frame.update.index, delay: frame.delay });
    this.unconfirmed = null;
    this.resting = true;
    setTimeout(() => {
      this.resting = false;
      this.confirm(this.unconfirmed);
    }, CONFIRM_MS);
  }
  close() {
    this.model.off("msg:custom", this.receive);
    this.send({ type: "gone" });
  }
  receive = (message, buffers) => {
    if (message.type === "roll call") {
      this.listener.rollCall(message.index);
    } else if (message.type === "audio") {
      if (message.view === this.name && buffers[0]) this.listener.audio(message, buffers[0]);
    } else if (message.type === "file") {
      if (message.view === this.name && buffers[0]) this.listener.file(buffers[0]);
    } else if (message.type === "overview") {
      if (message.view === this.name) this.listener.overview(message, buffers);
    } else if (message.type === "notice") {
      if (message.view === this.name) this.listener.notice(message.text);
    } else if (message.view === this.name || message.view === "*") {
      const text = new TextDecoder().decode(buffers.at(-1));
      const panes = JSON.parse(text);
      const [heading, pane] = [message.panes[message.active], panes[message.active] ?? null];
      const delay = this.delayOf(message);
      const age2 = (heading?.moment?.age ?? 0) + delay;
      const frame = {
        update: message,
        heading,
        pane,
        panes,
        delay,
        takenAt: performance.now() - 1e3 * age2
      };
      this.listener.frame(frame, message.type === "framebufferdata" ? buffers[0] : void 0);
    }
  };
  delayOf(update) {
    const now = Date.now() / 1e3;
    const transit = now - update.timestamp;
    this.quickest = Math.min(this.quickest + DRIFT * (now - this.heardAt), transit);
    this.heardAt = now;
    return transit - this.quickest;
  }
};

// src/panes.ts
var Panes = class {
  constructor(parent, send) {
    this.send = send;
    this.root = add(parent, "panes");
  }
  send;
  root;
  panes = [];
  show({ update, panes }) {
    while (this.panes.length > update.panes.length) this.panes.pop()?.root.remove();
    while (this.panes.length < update.panes.length) {
      const key = String(this.panes.length + 1);
      this.panes.push(new Pane(this.root, () => this.send({ type: "key", key })));
    }
    const passes = new Set(update.panes.map((heading) => heading.moment?.pass));
    this.root.classList.toggle("actiscope-blank", !panes.some(Boolean));
    this.root.classList.toggle("actiscope-several", update.panes.length > 1);
    for (const [position, heading] of update.panes.entries()) {
      const pane = this.panes[position];
      pane?.place(heading, update.size, position === update.active);
      pane?.show(heading, panes[position] ?? null, passes.size > 1);
    }
  }
};
function inset([left, top, right, bottom], [width, height]) {
  const shares = [top / height, 1 - right / width, 1 - bottom / height, left / width];
  return shares.map((share2) => `${100 * share2}%`).join(" ");
}
var Pane = class {
  root;
  title;
  name;
  detail;
  reason;
  mark;
  showTokens;
  constructor(parent, activate) {
    this.root = add(parent, "pane");
    this.title = addButton(this.root, "title", "", activate);
    this.name = addElement(this.title, "b", "title-name");
    this.detail = addElement(this.title, "span", "caption");
    this.reason = add(this.root, "reason");
    this.mark = add(this.root, "marked");
    const text = add(this.root, "text");
    text.tabIndex = 0;
    this.showTokens = whenChanged((tokens) => {
      text.hidden = !tokens;
      text.replaceChildren();
      for (const [index, word, value, colour, ink] of tokens ?? []) {
        const shown = word.replaceAll("\n", "\\n").replaceAll("	", "\\t");
        const token = addElement(text, "span", "token", shown);
        token.title = `${value} at ${index}`;
        token.style.background = colour;
        token.style.color = ink === "dark" ? "#000" : "#fff";
        if (word.includes("\n")) addElement(text, "br", "break");
      }
    });
  }
  place({ box, mark }, size, active) {
    this.root.style.inset = inset(box, size);
    this.mark.hidden = !mark;
    if (mark) this.mark.style.inset = inset(mark, [box[2] - box[0], box[3] - box[1]]);
    this.title.ariaPressed = String(active);
  }
  show(heading, pane, isApart) {
    const { moment } = heading;
    const time = moment?.step == null ? "" : `step ${count(moment.step)}, `;
    const details = [
      kindName(heading.kind),
      pane?.notes.find((note) => note.startsWith("minus ")),
      pane && `${figure(pane.legend.low)} to ${figure(pane.legend.high)} ${pane.legend.unit}`,
      isApart && moment && `${time}pass ${count(moment.pass)}`
    ];
    write(this.name, heading.tap ?? "");
    write(this.detail, details.filter(Boolean).join(" · "));
    write(this.reason, heading.message ?? "");
    this.showTokens(pane?.text ?? null);
  }
};

// src/profiles.ts
function addProfile(parent, { name, lows, highs, at }) {
  const finite = [...lows, ...highs].filter((value) => value !== null);
  const [least, most] = [Math.min(...finite), Math.max(...finite)];
  const range = finite.length ? `${figure(least)} to ${figure(most)}` : "not finite";
  add(parent, "note", `along ${name}: ${range}`);
  const chart = addShape(parent, "svg", { viewBox: `0 0 ${lows.length} 1` });
  chart.setAttribute("preserveAspectRatio", "none");
  const height = (value) => most > least ? (most - value) / (most - least) : 0.5;
  let [line, broken, isJoined] = ["", "", false];
  for (const [position, low] of lows.entries()) {
    const [x, high] = [position + 0.5, highs[position] ?? null];
    if (low === null || high === null) broken += `M${x} 0V1`;
    else line += `${isJoined ? "L" : "M"}${x} ${height(low)}V${height(high)}`;
    isJoined = low !== null && high !== null;
  }
  addShape(chart, "path", { class: "actiscope-here", d: `M${at * lows.length} 0V1` });
  addShape(chart, "path", { class: "actiscope-broken", d: broken });
  addShape(chart, "path", { d: line });
}

// src/overlay.ts
var GAP = 14;
var Overlay = class {
  root;
  message;
  tip;
  value;
  index;
  where;
  note;
  showProfiles;
  panes;
  showLabels;
  pointer = null;
  hovering = false;
  constructor(parent, send) {
    this.root = add(parent, "overlay");
    const labels = add(this.root, "labels");
    this.panes = new Panes(this.root, send);
    this.message = add(this.root, "message");
    this.tip = add(this.root, "tip");
    this.value = add(this.tip, "value");
    this.index = add(this.tip, "index");
    this.where = add(this.tip, "where");
    this.note = add(this.tip, "note");
    const profiles = add(this.tip, "profiles");
    this.showProfiles = whenChanged((list) => {
      profiles.replaceChildren();
      for (const profile of list) addProfile(profiles, profile);
    });
    this.tip.hidden = true;
    this.showLabels = whenChanged(([list, [width, height]]) => {
      while (labels.childElementCount > list.length) labels.lastElementChild?.remove();
      const made = [...labels.children];
      for (const [position, [role, x, y, text]] of list.entries()) {
        const label = made[position] ?? add(labels, role);
        if (label.className !== `actiscope-${role}`) label.className = `actiscope-${role}`;
        write(label, text);
        const { style } = label;
        style.left = `${100 * x / width}%`;
        style.top = `${100 * y / height}%`;
      }
    });
  }
  say(message) {
    write(this.message, message);
    this.message.hidden = !message;
  }
  show(frame) {
    const { update, heading, panes } = frame;
    this.say(update.panes.length === 1 && heading?.message || "");
    this.panes.show(frame);
    this.showLabels([panes.flatMap((pane) => pane?.labels ?? []), update.size]);
    const hover = panes.find((pane) => pane?.hover)?.hover;
    this.hovering = Boolean(hover);
    if (hover) {
      write(this.value, hover.value);
      write(this.index, hover.index);
      write(this.where, hover.where ?? "");
      write(this.note, hover.note);
      this.showProfiles(hover.profiles ?? []);
    }
    this.point(this.pointer);
  }
  point(at) {
    this.pointer = at;
    this.tip.hidden = !(at && this.hovering);
    if (!at || !this.hovering) return;
    const [x, y] = at;
    const shift = (flip) => flip ? `calc(-100% - ${GAP}px)` : `${GAP}px`;
    const across = shift(x > this.root.clientWidth / 2);
    const down = shift(y > this.root.clientHeight / 2);
    this.tip.style.transform = `translate(${x}px, ${y}px) translate(${across}, ${down})`;
  }
};

// src/tree.ts
var ROW = 20;
var SPARE_ROWS = 4;
var COLUMNS = ["mean", "std", "abs_max", "zeros", "dead", "grad_rms"];
var FIGURES2 = {
  std: "std",
  mean: "mean",
  abs_max: "abs-max",
  zeros: "zeros",
  dead: "dead",
  grad_rms: "grad RMS",
  update_ratio: "update / weight"
};
function reading(figure2, value) {
  if (value === "broken") return "NaN";
  if (value == null) return "";
  return figure2 === "zeros" || figure2 === "dead" ? share(value) : brief(value);
}
function share(value) {
  if (value > 0 && value < 0.01) return "<1%";
  return `${Math.min(Math.round(100 * value), value < 1 ? 99 : 100)}%`;
}
var Tree = class {
  constructor(parent, select, moved) {
    this.select = select;
    this.moved = moved;
    this.scroller = add(parent, "tree");
    Object.assign(this.scroller, { role: "tree", ariaLabel: "Layers", tabIndex: 0 });
    const head = add(this.scroller, "branch");
    head.classList.add("actiscope-head");
    this.head = add(head, "cell", "layer");
    for (const title of ["shape", "values", ...COLUMNS.map((each) => FIGURES2[each])])
      add(head, "cell", title);
    this.trend = add(head, "cell");
    this.body = add(this.scroller, "branches");
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("keydown", (event) => this.press(event));
  }
  select;
  moved;
  /** The taps in sight. */
  inSight = [];
  scroller;
  body;
  head;
  trend;
  branches = [];
  depths = [];
  listed = [];
  folded = /* @__PURE__ */ new Set();
  made = /* @__PURE__ */ new Map();
  figures = /* @__PURE__ */ new Map();
  levels = /* @__PURE__ */ new Map();
  selected = null;
  search = "";
  onlyTrainable = false;
  grow(branches) {
    this.branches = branches;
    this.depths = [];
    for (const [, parent] of branches) this.depths.push((this.depths[parent] ?? -1) + 1);
    this.relist();
  }
  filter(search, onlyTrainable) {
    [this.search, this.onlyTrainable] = [search.trim().toLowerCase(), onlyTrainable];
    this.scroller.scrollTop = 0;
    this.relist();
  }
  showFigures(rows, figure2) {
    this.figures = new Map(Object.entries(rows));
    const time = Math.min(...Object.values(rows).map((row) => row.time));
    write(this.head, Number.isFinite(time) ? `layer, as of step ${count(time)}` : "layer");
    write(this.trend, FIGURES2[figure2] ?? "");
    this.draw();
  }
  showLevels(levels) {
    this.levels = levels;
    this.draw();
  }
  showSelected(tap) {
    if (tap === this.selected) return;
    this.selected = tap;
    this.reveal();
  }
  reveal() {
    const top = ROW * this.listed.findIndex((at) => this.branches[at]?.[0] === this.selected);
    const { scrollTop, clientHeight } = this.scroller;
    if (top >= 0 && (top < scrollTop || top > scrollTop + clientHeight - 2 * ROW))
      this.scroller.scrollTop = top - clientHeight / 2 + ROW;
    this.draw();
  }
  /** What matches, and all above it. A search looks inside what is folded. */
  relist() {
    const { branches, search } = this;
    const kept = branches.map(
      ([name, , kind, isTrainable]) => (isTrainable || !this.onlyTrainable) && `${name} ${kind}`.toLowerCase().includes(search)
    );
    for (let at = branches.length - 1; at >= 0; at--) {
      const parent = branches[at]?.[1] ?? -1;
      if (kept[at] && parent >= 0) kept[parent] = true;
    }
    for (const [at, [, parent]] of branches.entries()) {
      const above = branches[parent]?.[0];
      if (above !== void 0 && (!kept[parent] || !search && this.folded.has(above)))
        kept[at] = false;
    }
    this.listed = [...kept.keys()].filter((at) => kept[at]);
    this.body.style.height = `${ROW * this.listed.length}px`;
    this.body.replaceChildren();
    this.made.clear();
    this.draw();
  }
  draw() {
    const first = Math.max(Math.floor(this.scroller.scrollTop / ROW) - SPARE_ROWS, 0);
    const lines = Math.ceil(this.scroller.clientHeight / ROW) + 2 * SPARE_ROWS;
    const shown = this.listed.slice(first, first + lines);
    for (const [at, { row }] of this.made) {
      if (shown.includes(at)) continue;
      row.remove();
      this.made.delete(at);
    }
    for (const [offset, at] of shown.entries()) this.drawRow(at, first + offset);
    const names = shown.map((at) => this.branches[at]?.[0] ?? "");
    const hasMoved = names.join("\n") !== this.inSight.join("\n");
    this.inSight = names;
    if (hasMoved) this.moved();
  }
  /** A row's own element stays, or a click could be lost between its press and its release. */
  drawRow(at, line) {
    const [name = ""] = this.branches[at] ?? [];
    const made = this.made.get(at) ?? { row: this.addRow(at, line), state: "" };
    this.made.set(at, made);
    const { row } = made;
    row.ariaSelected = String(name === this.selected);
    row.dataset.level = this.levels.get(name) ?? "";
    const figures = this.figures.get(name);
    const state = JSON.stringify(figures ?? null);
    if (state === made.state) return;
    made.state = state;
    while (row.childElementCount > 1) row.lastElementChild?.remove();
    if (!figures) return;
    add(row, "cell", figures.shape.join("×"));
    addSmall(row, bars(figures.histogram), "bars");
    for (const figure2 of COLUMNS) {
      const value = figures.figures[figure2];
      add(row, "cell", reading(figure2, value)).classList.toggle(
        "actiscope-alarm",
        value === "broken"
      );
    }
    addSmall(row, spark(figures.spark), "spark");
  }
  addRow(at, line) {
    const [name = "", parent = -1, kind = ""] = this.branches[at] ?? [];
    const row = add(this.body, "branch");
    Object.assign(row, { role: "treeitem", title: `${name} (${kind})` });
    row.ariaLevel = String((this.depths[at] ?? 0) + 1);
    row.style.top = `${ROW * line}px`;
    row.dataset.tap = name;
    row.addEventListener("click", () => this.select(name));
    const label = add(row, "twig");
    label.style.paddingLeft = `${Math.min(8 * (this.depths[at] ?? 0), 56)}px`;
    const fold = addElement(label, "span", "fold");
    if (this.branches[at + 1]?.[1] === at) {
      row.ariaExpanded = String(Boolean(this.search) || !this.folded.has(name));
      fold.addEventListener("click", (event) => {
        event.stopPropagation();
        this.fold(name, !this.folded.has(name));
      });
    }
    const prefix = `${this.branches[parent]?.[0]}.`;
    addElement(label, "span", "own", name.startsWith(prefix) ? name.slice(prefix.length) : name);
    addElement(label, "span", "caption", kind);
    return row;
  }
  fold(name, isFolded) {
    if (isFolded) this.folded.add(name);
    else this.folded.delete(name);
    this.relist();
  }
  press(event) {
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const names = this.listed.map((at) => this.branches[at]?.[0] ?? "");
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = names[names.indexOf(this.selected ?? "") + (step ?? 0)];
    if (next === void 0) return;
    if (!step) {
      this.fold(next, event.key === "ArrowLeft");
      return;
    }
    this.showSelected(next);
    this.select(next);
  }
};
function addSmall(row, path, name) {
  const frame = { viewBox: "0 0 1 1", preserveAspectRatio: "none", class: `actiscope-${name}` };
  addShape(addShape(row, "svg", frame), "path", { d: path });
}
function bars(shares) {
  const most = Math.max(...shares);
  const steps = shares.map(
    (share2, at) => `V${1 - Math.sqrt(share2 / most)}H${(at + 1) / shares.length}`
  );
  return shares.length ? `M0 1${steps.join("")}V1Z` : "";
}
function spark(values) {
  const known = values.filter((each) => typeof each === "number");
  const [low, high] = [Math.min(0, ...known), Math.max(0, ...known)];
  const points = values.map((value, at) => {
    if (typeof value !== "number") return "";
    const y = 1 - (value - low) / (high - low || 1);
    const start = typeof values[at - 1] === "number" ? "L" : "M";
    return `${start}${at / values.length} ${y}H${(at + 0.5) / values.length}`;
  });
  return points.join("");
}

// src/charts.ts
var [BLANK, BROKEN, ZERO, FIRST_LEVEL] = [0, 1, 2, 3];
var LEVELS = 256 - FIRST_LEVEL;
var [MAGENTA, BLACK, INK] = [
  [255, 0, 255, 255],
  [0, 0, 0, 255],
  [91, 135, 189]
];
var LABEL_HEIGHT = 12;
var TICKS = 5;
var Charts = class {
  constructor(parent, send) {
    this.send = send;
    this.root = add(parent, "charts");
    const top = add(this.root, "chart-head");
    this.caption = add(top, "readout");
    const low = add(top, "caption");
    this.ramp = addElement(top, "canvas", "ramp");
    this.ends = [low, add(top, "caption")];
    this.depth = new Strip(this.root, "depth");
    this.marks = add(this.depth.plot, "pins");
    this.spread = new Strip(this.root, "spread");
    this.scalars = add(this.root, "scalars");
    this.ticks = add(this.root, "ticks");
    this.cursor = add(add(this.root, "track"), "now");
    this.listen(this.depth.plot, true);
    this.listen(this.spread.plot, false);
    this.listen(this.scalars, false);
    this.root.hidden = true;
  }
  send;
  root;
  caption;
  ramp;
  ends;
  depth;
  spread;
  marks;
  scalars;
  ticks;
  cursor;
  chart = null;
  cells = new Uint8Array();
  pointed = null;
  show(chart, buffers) {
    this.chart = chart;
    this.root.hidden = !chart;
    if (!chart) return;
    const [colours, cells, inks] = buffers.map(
      (each) => new Uint8Array(each.buffer, each.byteOffset, each.byteLength)
    );
    if (!(colours && cells)) return;
    this.cells = cells;
    const colourOf = (level) => colours.subarray(4 * level, 4 * level + 4);
    paint(this.depth.canvas, cells, chart.columns, colourOf);
    paint(
      this.ramp,
      Uint8Array.from({ length: LEVELS }, (_, at) => at + FIRST_LEVEL),
      LEVELS,
      colourOf
    );
    for (const [side, end] of this.ends.entries())
      write(end, reading(chart.figure, chart.legend[side]));
    this.labelBands(chart);
    for (const strip of [this.depth, this.spread]) strip.hatch(chart);
    this.spread.root.hidden = !chart.spread;
    if (chart.spread && inks) {
      const [tap, low, high, isLog] = chart.spread;
      paint(this.spread.canvas, inks, chart.columns, (level) => [...INK, 24 + level * 0.9]);
      this.spread.label([
        [0.1, brief(high)],
        [0.5, isLog ? `${tap}, log` : tap],
        [0.9, brief(low)]
      ]);
    }
    this.scalars.replaceChildren();
    for (const scalar of chart.scalars) this.addScalar(scalar);
    this.labelTimes(chart);
    this.describe();
  }
  showCursor(column) {
    this.cursor.hidden = column === null;
    this.cursor.style.left = `${100 * ((column ?? 0) + 0.5) / (this.chart?.columns ?? 1)}%`;
  }
  listen(area, hasBands) {
    const cellAt = (event) => {
      const box = this.depth.plot.getBoundingClientRect();
      const among = (share2, all = 1) => Math.min(Math.max(Math.floor(share2 * all), 0), all - 1);
      const band = among((event.clientY - box.top) / box.height, this.chart?.bands.length);
      return [
        hasBands ? band : null,
        among((event.clientX - box.left) / box.width, this.chart?.columns)
      ];
    };
    area.addEventListener("pointermove", (event) => {
      this.pointed = cellAt(event);
      this.describe();
    });
    area.addEventListener("pointerleave", () => {
      this.pointed = null;
      this.describe();
    });
    area.addEventListener("pointerdown", (event) => {
      const [band, column] = cellAt(event);
      if (event.button === 0) this.send({ type: "cell", band, column });
    });
  }
  describe() {
    const { chart } = this;
    if (!chart) return;
    if (!this.pointed) {
      write(this.caption, `${FIGURES2[chart.figure]} by depth and ${chart.unit}`);
      return;
    }
    const [band, column] = this.pointed;
    const parts = [`${chart.unit} ${count(chart.times[column] ?? 0)}`];
    const [first, last, taps] = chart.bands[band ?? -1] ?? [];
    if (band !== null && first !== void 0) {
      const isGap = chart.gaps.some(([start, stop]) => start <= column && column < stop);
      const cell = this.cells[band * chart.columns + column] ?? BLANK;
      parts.push(isGap ? "not surveyed" : wordsFor(chart, cell));
      parts.push(taps === 1 ? first : `the most of ${first} to ${last}`);
    } else {
      for (const { name, highs } of chart.scalars)
        if (highs[column] != null) parts.push(`${name} ${brief(highs[column])}`);
    }
    write(this.caption, parts.join(" · "));
  }
  labelBands({ bands, band, findings, columns }) {
    const every = Math.ceil(bands.length * LABEL_HEIGHT / (this.depth.plot.clientHeight || 1));
    const middle = (at) => (at + 0.5) / bands.length;
    const labels = bands.map(([first], at) => [middle(at), first]);
    this.depth.label(labels.filter((_, at) => at % every === Math.floor(every / 2)));
    this.marks.replaceChildren();
    if (band !== null) {
      const { style } = add(this.marks, "band");
      [style.top, style.height] = [`${100 * band / bands.length}%`, `${100 / bands.length}%`];
    }
    for (const [at, column, level] of findings) {
      const pin = add(this.marks, "spot");
      pin.dataset.level = level;
      pin.style.top = `${100 * middle(at)}%`;
      pin.style.left = `${100 * (column + 0.5) / columns}%`;
    }
  }
  labelTimes({ times, columns, unit }) {
    this.ticks.replaceChildren();
    add(this.ticks, "unit", unit);
    const chosen = new Set(
      Array.from({ length: TICKS }, (_, at) => Math.round(at * (columns - 1) / (TICKS - 1)))
    );
    for (const column of chosen) {
      const share2 = (column + 0.5) / columns;
      const { style } = add(this.ticks, "tick", count(times[column] ?? 0));
      style.left = `${100 * share2}%`;
      style.transform = `translateX(${share2 > 0.9 ? -100 : share2 < 0.1 ? 0 : -50}%)`;
    }
  }
  addScalar({ name, latest, lows, highs, broken }) {
    const known = [...lows, ...highs].filter((each) => each !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const isLog = low > 0 && high > 100 * low;
    const scaled = isLog ? Math.log : (value) => value;
    const y = (value) => 1 - (high > low ? (scaled(value) - scaled(low)) / (scaled(high) - scaled(low)) : 0.5);
    const strip = new Strip(this.scalars, "scalar");
    strip.canvas.remove();
    const range = known.length ? `${brief(low)} to ${brief(high)}${isLog ? ", log" : ""}` : "";
    strip.label([
      [0.3, name],
      [0.7, latest]
    ]);
    const points = lows.flatMap((least, at) => {
      const most = highs[at];
      return least === null || most == null ? [] : [`${at + 0.5} ${y(most)}`, `${at + 0.5} ${y(least)}`];
    });
    const svg = addShape(strip.plot, "svg", {
      viewBox: `0 0 ${lows.length} 1`,
      preserveAspectRatio: "none"
    });
    addShape(svg, "path", {
      d: broken.map((at) => `M${at} 0h1v1h-1z`).join(""),
      class: "actiscope-gap"
    });
    if (points.length) addShape(svg, "path", { d: `M${points.join("L")}` });
    add(strip.plot, "range", range);
  }
};
var Strip = class {
  root;
  plot;
  canvas;
  labels;
  gaps;
  constructor(parent, name) {
    this.root = add(parent, name);
    this.labels = add(this.root, "side");
    this.plot = add(this.root, "plot");
    this.canvas = addElement(this.plot, "canvas", "cells");
    this.gaps = add(this.plot, "gaps");
  }
  hatch({ gaps, columns }) {
    this.gaps.replaceChildren();
    for (const [start, stop] of gaps) {
      const { style } = add(this.gaps, "hatch");
      style.left = `${100 * start / columns}%`;
      style.width = `${100 * (stop - start) / columns}%`;
    }
  }
  label(labels) {
    this.labels.replaceChildren();
    for (const [share2, text] of labels) {
      const label = add(this.labels, "side-label");
      addElement(label, "bdi", "words", text);
      label.style.top = `${100 * share2}%`;
      label.title = text;
    }
  }
};
function paint(canvas, cells, columns, colourOf) {
  const image = new ImageData(columns, cells.length / columns);
  for (const [at, cell] of cells.entries()) {
    if (cell === BLANK) continue;
    image.data.set(
      cell === BROKEN ? MAGENTA : cell === ZERO ? BLACK : colourOf(cell - FIRST_LEVEL),
      4 * at
    );
  }
  [canvas.width, canvas.height] = [image.width, image.height];
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}
function wordsFor({ legend: [low, high, isLog], figure: figure2 }, cell) {
  if (cell < FIRST_LEVEL) return ["not known", "not finite", "exactly 0"][cell] ?? "";
  const share2 = (cell - FIRST_LEVEL) / (LEVELS - 1);
  return `≈ ${reading(figure2, isLog ? low * (high / low) ** share2 : low + share2 * (high - low))}`;
}

// src/overview.ts
var PATIENCE_MS = 5e3;
var SCROLL_MS = 80;
var Overview = class {
  constructor(bar, parent, send, isVisible) {
    this.send = send;
    this.isVisible = isVisible;
    const button = addButton(bar, "open-overview", "Overview", () => {
      this.root.hidden = !this.root.hidden;
      press(button, !this.root.hidden);
      this.hasTree = false;
      this.ask();
    });
    press(button, false);
    this.root = add(parent, "overview");
    this.root.hidden = true;
    const controls = add(this.root, "filters");
    const search = addElement(controls, "input", "typed");
    Object.assign(search, {
      type: "search",
      placeholder: "Find a layer",
      ariaLabel: "Find a layer"
    });
    const trainable = addCheckbox(controls, "trainable only");
    const filter = () => this.tree.filter(search.value, trainable.checked);
    search.addEventListener("input", filter);
    trainable.addEventListener("change", filter);
    this.figure = addElement(
      addElement(controls, "label", "choice", "Over time"),
      "select",
      "role"
    );
    for (const [name, title] of Object.entries(FIGURES2)) this.figure.add(new Option(title, name));
    this.logTime = addCheckbox(controls, "log time");
    for (const each of [this.figure, this.logTime])
      each.addEventListener("change", () => this.ask());
    const halves = add(this.root, "halves");
    this.tree = new Tree(
      halves,
      (tap) => send({ type: "select", tap }),
      () => this.scrolled()
    );
    this.charts = new Charts(halves, send);
  }
  send;
  isVisible;
  tree;
  root;
  charts;
  figure;
  logTime;
  askedAt = Number.NEGATIVE_INFINITY;
  hasTree = false;
  isScrolling = false;
  show(answer, buffers) {
    if (answer.tree) {
      this.tree.grow(answer.tree);
      if (!this.hasTree) this.tree.reveal();
      this.hasTree = true;
    }
    if (answer.chart !== void 0) this.charts.show(answer.chart, buffers);
    this.charts.showCursor(answer.cursor);
    this.tree.showFigures(answer.rows, this.figure.value);
    this.askedAt = Number.NEGATIVE_INFINITY;
    this.ask();
  }
  showFindings({ list }) {
    this.tree.showLevels(new Map([...list].reverse().map((each) => [each.tap, levelOf(each)])));
  }
  tick() {
    if (performance.now() > this.askedAt + PATIENCE_MS) this.ask();
  }
  scrolled() {
    if (this.isScrolling) return;
    this.isScrolling = true;
    setTimeout(() => {
      this.isScrolling = false;
      this.ask();
    }, SCROLL_MS);
  }
  ask() {
    if (this.root.hidden || !this.isVisible()) return;
    this.askedAt = performance.now();
    const [figure2, logTime] = [this.figure.value, this.logTime.checked];
    this.send({
      type: "overview",
      figure: figure2,
      logTime,
      rows: this.tree.inSight,
      afresh: !this.hasTree
    });
  }
};
function addCheckbox(parent, text) {
  const label = addElement(parent, "label", "choice");
  const box = addElement(label, "input", "check");
  box.type = "checkbox";
  label.append(text);
  return box;
}

// src/player.ts
var Player = class {
  constructor(parent, send, onChange) {
    this.send = send;
    this.onChange = onChange;
    this.cursor = add(parent, "cursor");
    this.cursor.hidden = true;
  }
  send;
  onChange;
  cursor;
  context = null;
  source = null;
  frame = null;
  /** What was on screen once the picture had been held. */
  heard = null;
  get playing() {
    return this.context !== null;
  }
  /** For a click or a key: browsers let nothing else start a sound. */
  toggle() {
    if (this.playing) this.stop();
    else if (this.frame?.pane?.sound) {
      this.context = new AudioContext();
      this.send({ type: "play" });
      this.onChange();
    }
  }
  start({ rate, channels }, data) {
    const { context } = this;
    if (!context || this.source) return;
    if (!context.destination.maxChannelCount) {
      this.stop("There is no sound device to play on.");
      return;
    }
    const all = new Float32Array(
      data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength)
    );
    const length = all.length / channels;
    const buffer = context.createBuffer(channels, length, rate);
    for (let channel = 0; channel < channels; channel++) {
      buffer.getChannelData(channel).set(all.subarray(channel * length, (channel + 1) * length));
    }
    this.source = new AudioBufferSourceNode(context, { buffer });
    this.source.connect(context.destination);
    this.source.onended = () => setTimeout(
      () => context === this.context && this.stop(),
      1e3 * (context.outputLatency || 0)
    );
    this.source.start();
    this.follow(context, context.currentTime);
  }
  show(frame) {
    this.frame = frame;
    if (!this.playing) return;
    const { frozen } = frame.update;
    const { tap, kind, moment } = frame.heading ?? {};
    const shown = JSON.stringify([tap, kind, moment?.pass, frame.pane?.slice]);
    if (frozen) this.heard ??= shown;
    if (!frame.pane?.sound || this.heard && (!frozen || shown !== this.heard)) this.stop();
  }
  stop(problem) {
    if (!this.context) return;
    this.context.close();
    this.context = this.source = this.heard = null;
    this.cursor.hidden = true;
    this.send({ type: "stop" });
    this.onChange(problem);
  }
  follow(context, began) {
    const sound = this.frame?.pane?.sound;
    if (context !== this.context || !sound || !this.frame) return;
    const seconds = Math.max(context.currentTime - began - (context.outputLatency || 0), 0);
    const x = sound.start + (sound.end - sound.start) * seconds / sound.seconds;
    const [[left, top, right, bottom], [width, height]] = [sound.box, this.frame.update.size];
    this.cursor.hidden = x < left || x > right;
    Object.assign(this.cursor.style, {
      left: `${100 * x / width}%`,
      top: `${100 * top / height}%`,
      height: `${100 * (bottom - top) / height}%`
    });
    requestAnimationFrame(() => this.follow(context, began));
  }
};

// src/pointer.ts
var DOUBLE_CLICK_MS = 280;
var SLOP = 4;
function sendClicks(image, send) {
  let from = [0, 0];
  let waiting;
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

// src/popup.ts
var FEATURES = "popup,width=1180,height=700";
var THEME = [
  ...["layout-color1", "ui-font-color1", "ui-font-color2", "ui-font-family", "code-font-family"],
  ...["brand-color1", "error-color1", "success-color1", "warn-color1"]
];
var popups = /* @__PURE__ */ new WeakMap();
function openPopup(model, from) {
  const known = popups.get(model);
  const popup = known && !known.closed ? known : window.open("", "", FEATURES);
  if (!popup) return false;
  popup.focus();
  if (popup === known) return true;
  popups.set(model, popup);
  window.addEventListener("pagehide", () => popup.close());
  const page = popup.document;
  page.title = "actiscope";
  page.body.className = "actiscope-alone";
  for (const name of THEME) {
    const value = getComputedStyle(from).getPropertyValue(`--jp-${name}`);
    page.body.style.setProperty(`--jp-${name}`, value);
  }
  page.head.appendChild(page.createElement("style")).textContent = model.get("_css");
  const bundle = new Blob([model.get("_esm")], { type: "text/javascript" });
  Object.assign(popup, { actiscope: { model, bundle } });
  const script = page.createElement("script");
  script.type = "module";
  script.textContent = `
    const { model, bundle } = window.actiscope;
    const widget = (await import(URL.createObjectURL(bundle))).default;
    addEventListener("pagehide", widget.render({ model, el: document.body, alone: true }));`;
  page.head.append(script);
  return true;
}

// src/sidebar.ts
var Sidebar = class {
  list = document.createElement("select");
  current = null;
  constructor(parent, select) {
    this.list.className = "actiscope-sidebar";
    this.list.ariaLabel = "Layers";
    this.list.size = 2;
    this.list.addEventListener("change", () => select(this.list.value));
    parent.append(this.list);
  }
  show(taps, current) {
    if (taps) this.list.replaceChildren(...taps.map((tap) => new Option(tap, tap)));
    if (taps || current !== this.current) this.list.value = current ?? "";
    this.current = current;
  }
};

// src/timeline.ts
var BUTTONS = { running: "Pause", pausing: "Pausing…", paused: "Resume" };
var Timeline = class {
  root;
  pause;
  slider;
  text;
  live;
  why;
  isRunning = true;
  constructor(parent, send) {
    this.root = add(parent, "timeline");
    const run = add(this.root, "run");
    this.pause = addButton(
      run,
      "pause",
      BUTTONS.running,
      () => send({ type: "run", command: this.isRunning ? "pause" : "resume" })
    );
    this.pause.title = "Stop training before its next update, or let it go on";
    addButton(run, "step", "Step", () => send({ type: "run", command: "step" })).title = "Run to just before the next update";
    addButton(run, "module", "Module", () => send({ type: "run", command: "module" })).title = "Run until the next module returns";
    this.slider = new Slider(this.root, "Time", (at) => send({ type: "rewind", at }));
    this.text = add(this.root, "when");
    this.live = addButton(this.root, "live", "Live", () => {
      this.slider.letGo();
      send({ type: "rewind", at: -1 });
    });
    this.why = add(parent, "halt");
    this.why.role = "status";
    this.root.hidden = true;
  }
  show({ timeline: [stops, at, text], run }) {
    this.root.hidden = !run;
    this.isRunning = run?.[0] === "running";
    write(this.pause, BUTTONS[run?.[0] ?? "running"]);
    press(this.pause, run?.[0] === "paused");
    write(this.why, run?.[1] ?? "");
    this.slider.show(at, stops);
    this.slider.input.ariaValueText = text;
    this.slider.input.disabled = stops === 0;
    write(this.text, text);
    this.live.style.visibility = at < stops ? "" : "hidden";
  }
};

// src/tools.ts
var MOST_PANES = 4;
var COPIED_MS = 1500;
var Tools = class {
  constructor(parent, send, tell) {
    this.tell = tell;
    const root = add(parent, "tools");
    this.pin = addButton(root, "pin", "Pin", () => send({ type: "key", key: "n" }));
    this.pin.title = "Keep this picture, and go on in a pane beside it";
    this.unpin = addButton(root, "unpin", "Close pane", () => send({ type: "key", key: "u" }));
    this.unpin.hidden = true;
    addButton(root, "save", "Save PNG", () => send({ type: "save" }));
    this.copy = addButton(root, "copy", "Copy code", () => this.copyCode());
  }
  tell;
  pin;
  unpin;
  copy;
  frame = null;
  show(frame) {
    this.frame = frame;
    this.pin.hidden = frame.update.panes.length >= MOST_PANES;
    this.unpin.hidden = frame.update.panes.length < 2 || frame.update.isLayer;
    const code = frame.pane?.python ?? "";
    if (this.copy.title !== code) this.copy.title = code;
  }
  download(png) {
    const heading = this.frame?.heading;
    const moment = heading?.moment ? `pass ${heading.moment.pass}` : "";
    const link = document.createElement("a");
    const bytes = new Uint8Array(png.buffer, png.byteOffset, png.byteLength).slice();
    link.href = URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
    link.download = `${[heading?.tap, heading?.kind, moment].filter(Boolean).join(" ")}.png`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 6e4);
  }
  async copyCode() {
    const code = this.frame?.pane?.python;
    if (!code) return;
    try {
      await navigator.clipboard.writeText(code);
      write(this.copy, "Copied");
      setTimeout(() => write(this.copy, "Copy code"), COPIED_MS);
    } catch {
      this.tell(code);
    }
  }
};

// src/wheel.ts
var PIXELS_PER_DOUBLING = 240;
var PIXELS_PER_UNIT = [1, 16, 400];
var GESTURE_MS2 = 400;
function zoomOnWheel(image, isZoomed, send, signal) {
  let scrolledAt = Number.NEGATIVE_INFINITY;
  let zoomedAt = Number.NEGATIVE_INFINITY;
  const onWheel = (event) => {
    const now = event.timeStamp;
    const zooms = event.deltaY < 0 || isZoomed() || now < zoomedAt + GESTURE_MS2;
    if (event.target !== image || now < scrolledAt + GESTURE_MS2 || !zooms) scrolledAt = now;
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
    { passive: false, signal }
  );
}

// src/view.ts
var TICK_MS = 250;
var THIS_MACHINE = /^(localhost|127\.[\d.]+|\[::1\])$/;
var View = class {
  constructor(parent, model, alone) {
    this.model = model;
    this.alone = alone;
    this.root = add(parent, "view");
    const send = (request) => this.link.send(request);
    const sidebar = alone ? new Sidebar(this.root, (tap) => send({ type: "select", tap })) : null;
    this.link = new Link(model, {
      frame: (frame, image) => {
        sidebar?.show(frame.update.taps, frame.heading?.tap ?? null);
        this.showRun(frame);
        this.frames.show(frame, image);
      },
      rollCall: (index) => this.describeScreen(index),
      audio: (audio, data) => this.player.start(audio, data),
      notice: (text) => this.footer.tell(text),
      file: (png) => this.tools.download(png),
      overview: (answer, buffers) => this.overview.show(answer, buffers)
    });
    this.timeline = new Timeline(this.root, send);
    this.findings = new FindingList(this.timeline.root, this.root, send);
    this.overview = new Overview(
      this.timeline.root,
      this.root,
      send,
      () => !document.hidden && this.root.checkVisibility()
    );
    this.header = new Header(this.root, {
      press: (key) => this.press(key),
      ...alone ? {} : { popOut: (inBrowser) => this.popOut(inBrowser) }
    });
    this.axes = new Axes(this.root, send);
    this.tools = new Tools(this.axes.bar, send, (text) => this.footer.tell(text));
    this.frames = new FrameBuffer(
      add(this.root, "picture"),
      { get: (name) => alone && name === "css_height" ? "100%" : model.get(name) },
      (event) => this.handle(event),
      (frame) => this.show(frame)
    );
    this.overlay = new Overlay(this.frames.wrapper, send);
    this.keyList = addKeyList(this.overlay.root);
    this.player = new Player(this.overlay.root, send, (problem) => {
      this.footer.tell(problem ?? "");
      this.showHeader();
    });
    const readings = add(this.root, "readings");
    this.legend = new Legend(readings, send);
    this.figures = new Figures(readings);
    this.footer = new Footer(this.root);
    this.overlay.say("Waiting for the kernel…");
    this.listen();
    this.tick();
  }
  model;
  alone;
  root;
  link;
  header;
  axes;
  tools;
  timeline;
  findings;
  overview;
  frames;
  overlay;
  legend;
  figures;
  footer;
  player;
  keyList;
  ending = new AbortController();
  frame = null;
  inSight = false;
  isPointing = false;
  described = "";
  dragFrom = null;
  close() {
    this.ending.abort();
    this.player.stop();
    this.frames.close();
    this.link.close();
  }
  listen() {
    const { signal } = this.ending;
    const describe = () => this.describeScreen();
    document.addEventListener("visibilitychange", describe, { signal });
    window.addEventListener("pagehide", () => this.link.send({ type: "gone" }), { signal });
    const { wrapper } = this.frames;
    Object.assign(wrapper, { tabIndex: 0, role: "application" });
    wrapper.ariaLabel = "Picture. Press ? for its keys";
    this.root.dataset.lmSuppressShortcuts = "true";
    const onKey = (event) => {
      const isOurs = wrapper.contains(event.target) || event.target === document.body;
      const isOwn = event.target instanceof HTMLButtonElement || event.key === "Tab";
      if (!isOurs || isOwn || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target === wrapper) event.preventDefault();
      this.press(event.key, event.shiftKey);
    };
    (this.alone ? document.documentElement : wrapper).addEventListener("keydown", onKey, {
      signal
    });
    this.root.addEventListener("keydown", (event) => {
      const isRunning = event.ctrlKey || event.metaKey || event.shiftKey && event.key === "Enter";
      if (!this.alone && !isRunning) event.stopPropagation();
    });
    this.frames.image.addEventListener("pointerup", () => {
      wrapper.focus({ preventScroll: true, focusVisible: false });
    });
    sendClicks(this.frames.image, (request) => this.link.send(request));
    const isZoomed = () => (this.frame?.pane?.zoom ?? 1) > 1;
    zoomOnWheel(this.frames.image, isZoomed, (request) => this.link.send(request), signal);
    const handle = new MutationObserver(() => {
      const box = this.root.closest(".actiscope");
      const { width } = this.frames.wrapper.style;
      if (box && width.endsWith("px")) box.style.setProperty("--actiscope-width", width);
    });
    handle.observe(this.frames.wrapper, { attributeFilter: ["style"] });
    const timer = setInterval(() => this.tick(), TICK_MS);
    signal.addEventListener("abort", () => {
      handle.disconnect();
      clearInterval(timer);
    });
  }
  show(frame) {
    this.frame = frame;
    this.link.confirm(frame);
    this.player.show(frame);
    this.showHeader();
    this.overlay.show(frame);
    this.axes.show(frame);
    this.tools.show(frame);
    this.legend.show(frame.pane?.legend, frame.update.locked);
    this.figures.show(frame.pane);
    this.footer.show(frame);
  }
  /** At once, since a frame may be dropped for a newer one. */
  showRun({ update, heading }) {
    this.timeline.show(update);
    this.overview.tree.showSelected(heading?.tap ?? null);
    if (!update.findings) return;
    this.findings.show(update.findings);
    this.overview.showFindings(update.findings);
  }
  showHeader() {
    this.header.show(this.frame, Boolean(this.model.get("closed")), this.player.playing);
  }
  tick() {
    const closed = this.model.get("closed");
    this.showHeader();
    this.footer.tick();
    this.overview.tick();
    this.root.classList.toggle("actiscope-closed", Boolean(closed));
    this.describeScreen();
    if (closed && this.frame?.pane) this.footer.warn(closed);
    else if (closed) this.overlay.say(closed);
  }
  describeScreen(answers = null) {
    const { width, height } = this.frames.image.getBoundingClientRect();
    const size = { width, height, ratio: window.devicePixelRatio };
    const visible = this.inSight && !document.hidden && width * height > 0;
    const screen = { ...size, background: this.background(), visible, listsTaps: this.alone };
    const text = JSON.stringify(visible && screen);
    if (text !== this.described || answers !== null) {
      this.link.send({ type: "screen", ...screen, answers });
    }
    this.described = text;
  }
  background() {
    const colour = getComputedStyle(this.root).backgroundColor.match(/[\d.]+/g) ?? [];
    return [0, 1, 2].map((part) => Math.round(Number(colour[part] ?? 255)));
  }
  popOut(inBrowser) {
    this.footer.tell("");
    if (!inBrowser && this.model.get("has_display") && THIS_MACHINE.test(location.hostname)) {
      this.link.send({ type: "pop out", background: this.background() });
    } else if (!openPopup(this.model, this.root)) {
      this.footer.tell("The browser blocked the window. Allow pop-ups for this page.");
    }
  }
  press(key, shift = false) {
    if (key === "?" || key === "Escape" && !this.keyList.hidden) {
      this.keyList.hidden = !this.keyList.hidden;
    } else if (key === "Escape" && this.alone) window.close();
    else if (key.toLowerCase() === "p") this.player.toggle();
    else
      this.link.send({ type: "key", key: shift && key.startsWith("Arrow") ? `Shift+${key}` : key });
  }
  handle(event) {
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
        this.dragFrom = event.buttons.includes(1) ? this.dragFrom ?? [event.x, event.y] : null;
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
  move(x, y) {
    if (this.dragFrom) {
      this.link.send({ type: "drag", dx: x - this.dragFrom[0], dy: y - this.dragFrom[1] });
      this.dragFrom = [x, y];
      this.point(null);
      return;
    }
    this.point(this.frames.image.matches(":hover") ? [x, y] : null);
  }
  point(at) {
    if (!at && !this.isPointing) return;
    this.isPointing = at !== null;
    this.overlay.point(this.model.get("closed") ? null : at);
    this.link.send({ type: "pointer", at });
  }
};

// src/widget.ts
var widget_default = {
  /** `alone` is for popup.ts. */
  render({ model, el, alone }) {
    const view = new View(el, model, alone === true);
    return () => view.close();
  }
};
export {
  widget_default as default
};
