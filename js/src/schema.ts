/** The messages between Python and the browser. `make bundle` generates this with js/schema.py. */

export type AnyMessage =
  Request | KernelMessage | FrameUpdate | ExportContent | GraphParts | ReportContent | DiffContent;
export type Request =
  | Key
  | Zoom
  | Drag
  | Click
  | Fit
  | SelectTap
  | Choose
  | SetGamma
  | TypeText
  | SetRole
  | Slide
  | Rewind
  | SetLimits
  | RunCommand
  | ShowFinding
  | Mute
  | StopPlaying
  | ToGraph
  | Pointer
  | Play
  | DescribeViewport
  | ConfirmFrame
  | ViewportGone
  | PageReloaded
  | Poll
  | SavePicture
  | OpenWindow
  | AskForOverview
  | OverviewClick
  | RankMapClick;
export type KernelMessage =
  | RollCall
  | SavedOutputs
  | Notice
  | AudioClip
  | SavedPicture
  | GraphUpdate
  | OverviewUpdate
  | RankMapUpdate;
/**
 * A branch is one module's row in the layer tree.
 *
 * @minItems 4
 * @maxItems 4
 */
export type Branch = [string, number, string, boolean];
/**
 * A label is a piece of text at a point, in device pixels.
 *
 * `role` says which way the text extends from the point. "tile": up and right. "row": left.
 * "column": up. "below": down. "foot": down, turned on its side. "light" and "dark": centred, in
 * that colour. "large": centred.
 *
 * @minItems 4
 * @maxItems 4
 */
export type Label = [
  "below" | "column" | "dark" | "foot" | "large" | "light" | "row" | "tile",
  number,
  number,
  string,
];
/**
 * A tensor change is a name, a state, that state in words, and any relative change.
 *
 * @minItems 4
 * @maxItems 4
 */
export type TensorChange = [string, string, string, number | null];

/**
 * A key press, by name, such as "z" or "Shift+ArrowUp".
 */
export interface Key {
  type: "key";
  key: string;
}
/**
 * A zoom by `factor` about a point.
 */
export interface Zoom {
  type: "zoom";
  factor: number;
  x: number;
  y: number;
}
/**
 * A drag of the picture by a distance.
 */
export interface Drag {
  type: "drag";
  dx: number;
  dy: number;
}
/**
 * A click at a point.
 */
export interface Click {
  type: "click";
  x: number;
  y: number;
}
/**
 * Zoom all the way out or, if there is no zoom, show all channels again.
 */
export interface Fit {
  type: "fit";
}
/**
 * Show a tap in the active pane.
 */
export interface SelectTap {
  type: "select";
  tap: string;
}
/**
 * Choose an option of a dropdown menu, by its key.
 */
export interface Choose {
  type: "choose";
  menu:
    | "channel"
    | "colours"
    | "kind"
    | "minus"
    | "order"
    | "phase"
    | "rank"
    | "run"
    | "scale"
    | "tap"
    | "turn"
    | "view";
  key: string;
}
/**
 * Set the gamma of the colour map.
 */
export interface SetGamma {
  type: "gamma";
  gamma: number;
}
/**
 * Give the axes' names, or an einops pattern.
 */
export interface TypeText {
  type: "type";
  field: "dims" | "pattern";
  text: string;
}
/**
 * Say where an axis goes in the picture.
 */
export interface SetRole {
  type: "role";
  axis: string;
  role: string;
}
/**
 * Move the slider of an axis that is shown one index at a time.
 */
export interface Slide {
  type: "slide";
  axis: string;
  isSample: boolean;
  at: number;
}
/**
 * Go back to a pass or, with None, to the latest one.
 *
 * `picture` picks the nearest pass that has a picture, or the last such pass before `to`. With
 * None, it is the nearest that was measured.
 */
export interface Rewind {
  type: "rewind";
  to: number | null;
  picture?: ("before" | "nearest") | null;
}
/**
 * Set the ends of the colour bar. JSON has null for a number that is not finite.
 */
export interface SetLimits {
  type: "limits";
  low: number | null;
  high: number | null;
}
/**
 * Pause, resume or step the training.
 */
export interface RunCommand {
  type: "run";
  command: "module" | "pause" | "resume" | "step";
}
/**
 * Go to a finding. Its pass tells apart several of one kind at one tap.
 */
export interface ShowFinding {
  type: "finding";
  kind: string;
  tap: string;
  pass?: number | null;
}
/**
 * Mute a finding. With no kind and no tap, unmute all.
 */
export interface Mute {
  type: "mute";
  kind?: string | null;
  tap?: string | null;
}
/**
 * The sound has ended or was stopped, so the picture may move again.
 */
export interface StopPlaying {
  type: "stop";
}
/**
 * Pass a command to the graph beside the picture.
 */
export interface ToGraph {
  type: "graph";
  command:
    | OpenGraph
    | RecordGraph
    | StepBy
    | StepTo
    | SelectNode
    | ShowAspect
    | FollowBy
    | StopFollowing
    | ShowMemory
    | BuildChain;
}
/**
 * Show the graph, and record one if there is none yet.
 */
export interface OpenGraph {
  do: "open";
}
/**
 * Record a live model's graph again.
 */
export interface RecordGraph {
  do: "record";
}
/**
 * Move through a trace by a number of operations.
 */
export interface StepBy {
  do: "step";
  by: number;
}
/**
 * Move to an operation of a trace.
 */
export interface StepTo {
  do: "go to";
  at: number;
}
/**
 * Select an item of the graph, by its position.
 */
export interface SelectNode {
  do: "select";
  item: number;
}
/**
 * Choose which tensors of the selected operation are shown.
 */
export interface ShowAspect {
  do: "show";
  what: "blocks" | "places" | "reach" | "step" | "sum";
}
/**
 * Follow the chosen element by structure, or by gradient.
 */
export interface FollowBy {
  do: "follow";
  by: string;
}
/**
 * Stop following an element.
 */
export interface StopFollowing {
  do: "let go";
}
/**
 * Show where the pass's memory goes.
 */
export interface ShowMemory {
  do: "memory";
}
/**
 * Run a chain of blocks on the tensor `start`, and show the result of block `shown`.
 */
export interface BuildChain {
  do: "build";
  start: string;
  blocks: BlockChoice[];
  shown: number;
}
/**
 * One block of the builder, with what the user has typed into its fields.
 */
export interface BlockChoice {
  kind: string;
  fields: {
    [k: string]: string;
  };
}
/**
 * Where the pointer is over the picture, or None if it has left. Each host keeps its own.
 */
export interface Pointer {
  type: "pointer";
  at: [number, number] | null;
}
/**
 * Play the waveform on screen. The host that is asked sends the sound.
 */
export interface Play {
  type: "play";
}
/**
 * A viewport says how large it is, in CSS pixels, and what it shows.
 */
export interface DescribeViewport {
  type: "screen";
  width: number;
  height: number;
  ratio: number;
  background: number[];
  visible: boolean;
  answers: number | null;
  listsTaps?: boolean;
  showsGraph?: boolean;
  rankStatistic?: string | null;
  mostBytes?: number | null;
}
/**
 * A viewport has shown a frame, which took `delay` seconds longer than the quickest one did.
 */
export interface ConfirmFrame {
  type: "seen";
  index: number;
  delay: number;
}
/**
 * A viewport has left the page, or its page is closing.
 */
export interface ViewportGone {
  type: "gone";
  isPageClosing?: boolean;
}
/**
 * A page that was loaded after the widget was displayed asks for the cell's outputs.
 */
export interface PageReloaded {
  type: "reloaded";
}
/**
 * A viewport in Colab asks for the messages that are held for it.
 */
export interface Poll {
  type: "poll";
}
/**
 * Send the picture as a PNG.
 */
export interface SavePicture {
  type: "save";
}
/**
 * Open the desktop window, with the page's background colour.
 */
export interface OpenWindow {
  type: "pop out";
  background: number[];
}
/**
 * Send the timeline, the statistics of the taps in `rows`, and the heat map if it is open.
 */
export interface AskForOverview {
  type: "overview";
  statistic: string;
  logTime: boolean;
  rows: string[];
  afresh: boolean;
  isSorted?: boolean;
  hasChart?: boolean;
  opened?: string | null;
}
/**
 * A click in the overview. With no band, it is for the tap that is selected.
 */
export interface OverviewClick {
  type: "cell";
  band: number | null;
  column: number;
}
/**
 * A click in the map of the ranks.
 */
export interface RankMapClick {
  type: "rank cell";
  band: number;
  column: number;
}
/**
 * A roll call asks every viewport to describe its screen, to learn which still exist.
 */
export interface RollCall {
  type: "roll call";
  index: number;
}
/**
 * Saved outputs answer "reloaded": the widget's own output, and the static preview after it.
 *
 * Each is a MIME bundle. The preview is sent again whenever it changes.
 */
export interface SavedOutputs {
  type: "outputs";
  widget: {
    [k: string]: unknown;
  };
  preview: {
    [k: string]: string;
  };
}
/**
 * A notice is a line of text for the user, such as why a request failed.
 */
export interface Notice {
  type: "notice";
  viewport: string;
  text: string;
}
/**
 * An audio clip answers "play". Its buffer is float32, one channel after another.
 */
export interface AudioClip {
  type: "audio";
  viewport: string;
  rate: number;
  channels: number;
}
/**
 * A saved picture answers "save". Its buffer is a PNG.
 */
export interface SavedPicture {
  type: "file";
  viewport: string;
}
/**
 * A graph update has one buffer: the JSON of the GraphParts that have changed.
 */
export interface GraphUpdate {
  type: "graph";
  viewport: string;
}
/**
 * An overview update answers "overview". Its last three parts are sent only if they changed.
 */
export interface OverviewUpdate {
  type: "overview";
  viewport: string;
  rows: {
    [k: string]: TapRow;
  };
  values: (number | "broken" | null)[] | null;
  scalars: [string, string][];
  signals: string[];
  tree?: Branch[] | null;
  timeline?: TimelineDescription | null;
  chart?: ChartDescription | null;
}
/**
 * A tap row has a tap's statistics at the time cursor, for the layer list.
 */
export interface TapRow {
  time: number;
  isStale: boolean;
  shape: number[];
  statistics: {
    [k: string]: number | "broken" | null;
  };
  histogram: number[];
  spark: (number | "broken" | null)[];
}
/**
 * A timeline description is the time axis that all the charts share, with the scalars on it.
 */
export interface TimelineDescription {
  first: number;
  last: number;
  isLog: boolean;
  times: number[];
  end: number;
  unit: string;
  scalars: ScalarEnvelope[];
  pictures: number[];
}
/**
 * A scalar envelope has a logged scalar's least and greatest value in each column.
 */
export interface ScalarEnvelope {
  name: string;
  lows: (number | null)[];
  highs: (number | null)[];
  broken: number[];
}
/**
 * A chart description goes with the overview's heat map of one statistic, by layer and time.
 *
 * The buffers are the levels' colours, a byte for each cell, and a byte for each cell of the
 * distribution.
 */
export interface ChartDescription {
  statistic: string;
  columns: number;
  bands: BandDescription[];
  sections: [string, number][];
  selected: number[];
  /**
   * @minItems 3
   * @maxItems 3
   */
  legend: [number, number, boolean];
  gaps: [number, number][][];
  distribution: [string, number, number, boolean, [number, number][]] | null;
  findings: [number, number, string][];
}
/**
 * A band is a row of the heat map, which stands for one or more taps.
 */
export interface BandDescription {
  label: string;
  first: string;
  taps: number;
  isBlock?: boolean;
}
/**
 * A rank map update is a new map. The buffers are the levels' colours and the cells' bytes.
 */
export interface RankMapUpdate {
  type: "ranks";
  viewport: string;
  map: RankMapDescription | null;
}
/**
 * A rank map description goes with the heat map of one statistic, by layer and rank.
 *
 * Bands and columns are given by their first and last tap or rank. Ratios to the median are given
 * as log2, and the colours end at ± `span`.
 */
export interface RankMapDescription {
  step: number;
  bands: [string, string][];
  columns: [number, number][];
  span: number;
  /**
   * @minItems 2
   * @maxItems 2
   */
  compared: [number, number];
  furthest: [number, string, number] | null;
  unit: string;
  rank: number;
  first: number[];
}
/**
 * A frame update is a new picture, or in a "caption" only new text for the last one.
 *
 * Its buffers are the image, if any, and then the JSON of a PaneDescription or null for each pane.
 */
export interface FrameUpdate {
  active: number;
  dims: string;
  guessed: boolean;
  pattern: string;
  inputError: [string, string] | null;
  locked: boolean;
  gamma: number;
  isLayer: boolean;
  run: ["ended" | "paused" | "pausing" | "recorded" | "running", string] | null;
  rewound: [number, string] | null;
  type: "caption" | "framebufferdata";
  viewport: string;
  index: number;
  timestamp: number;
  mimetype: string | null;
  /**
   * @minItems 2
   * @maxItems 2
   */
  size: [number, number];
  panes: PaneHeading[];
  frozen: boolean;
  squeezed: boolean;
  cost: number | null;
  coverage: string | null;
  /**
   * @minItems 2
   * @maxItems 2
   */
  route: [string, string];
  bytes: MemoryInUse;
  problem: string | null;
  menus?: {
    [k: string]: Menu;
  } | null;
  findings?: ListedFindings | null;
}
/**
 * A pane heading says what a pane shows, and where it is in the frame.
 */
export interface PaneHeading {
  tap: string | null;
  kind: string;
  title: string;
  waveform: ("spectrogram" | "too large" | "values") | null;
  message: string | null;
  when: PassLabel | null;
  /**
   * @minItems 4
   * @maxItems 4
   */
  box: [number, number, number, number];
  mark: [number, number, number, number] | null;
}
/**
 * A pass label says which pass a picture is from, and how many seconds ago that was.
 */
export interface PassLabel {
  phase: string;
  step: number | null;
  pass: number;
  age: number;
}
/**
 * The memory in use is the bytes on the host, in the GPU ring, and in the renderer's GPU.
 */
export interface MemoryInUse {
  host: number;
  ring: number;
  process: number | null;
}
/**
 * A menu is the options of one dropdown, each as a key and a label, and the chosen key.
 */
export interface Menu {
  options: [string, string][];
  chosen: string;
  numbers?: number;
  title?: string | null;
}
/**
 * The listed findings are those of a run that are not muted, with a count of the rest.
 */
export interface ListedFindings {
  list: ListedFinding[];
  muted: number;
}
/**
 * A listed finding is one row of the widget's findings. `pass` is where it can be seen.
 */
export interface ListedFinding {
  kind: string;
  level: "note" | "warning";
  tap: string;
  title: string;
  since: string;
  pass: number;
  firstPass: number;
  hasBefore: boolean;
  message: string;
  advice: string;
  ongoing: boolean;
  isEffect?: boolean;
  isRoutine?: boolean;
  chart?: string | null;
}
/**
 * An export's content is all that its page shows, since there is no kernel to ask.
 */
export interface ExportContent {
  title: string;
  written: string;
  ending: string;
  notice: string;
  view: ExportedPicture;
  taps: [string, ExportedPicture][];
  findings: ListedFindings;
  coverage: string | null;
  evidence: [string, string, number, ExportedPicture][];
  overview: ExportedOverview;
}
/**
 * An exported picture is one frame, with its image as a data URL.
 */
export interface ExportedPicture {
  image: string | null;
  squeezed: boolean;
  /**
   * @minItems 2
   * @maxItems 2
   */
  size: [number, number];
  active: number;
  headings: PaneHeading[];
  panes: (PaneDescription | null)[];
}
/**
 * A pane description is all the text that goes with a pane's pixels.
 *
 * The statistics cover `counted` values, and are null if they are not finite.
 */
export interface PaneDescription {
  slice: string;
  python: string;
  axes: AxisDescription[];
  shape: number[];
  dtype: string;
  device: string;
  min: number | null;
  max: number | null;
  mean: number | null;
  std: number | null;
  nan: number;
  inf: number;
  zeros: number;
  counted: number;
  notes: string[];
  zoom: number;
  aspect: number;
  labels: Label[];
  legend: Legend;
  sound?: SoundAxis | null;
  text?: [number, string, string, string, string][] | null;
  hover?: Hover | null;
}
/**
 * An axis description says where an axis goes in the picture, and which index is shown.
 */
export interface AxisDescription {
  name: string;
  length: number;
  role: string;
  at: number;
  isSample: boolean;
}
/**
 * A legend is the colour bar, its histogram, and the colour and text of each mark in use.
 */
export interface Legend {
  low: number;
  high: number;
  unit: string;
  diverging: boolean;
  logRange: number | null;
  stepped: boolean;
  counts: number[];
  estimatedFrom: number | null;
  gradient: string[];
  marks: [string, string][];
}
/**
 * A sound axis says at which x a spectrogram's sound starts and ends, and what is in sight.
 */
export interface SoundAxis {
  seconds: number;
  start: number;
  end: number;
  /**
   * @minItems 4
   * @maxItems 4
   */
  box: [number, number, number, number];
}
/**
 * A hover is the tooltip for the cell under the pointer, and what a click there would pick.
 */
export interface Hover {
  index: string;
  value: string;
  note: string;
  tile: number[];
  element?: number[] | null;
  where?: string;
  profiles?: LineProfile[];
}
/**
 * A line profile has the min and max of each equal stretch of a row or column.
 *
 * They are null where it is not finite. `at` is the pointer's place along it, from 0 to 1.
 */
export interface LineProfile {
  name: string;
  lows: (number | null)[];
  highs: (number | null)[];
  at: number;
}
/**
 * An exported overview has a chart for each statistic, and only once what they all share.
 */
export interface ExportedOverview {
  tree: Branch[];
  timeline: TimelineDescription;
  scalars: [string, string][];
  rows: [string, TapRow][];
  distributions: [string, [string, number, number, boolean, [number, number][]], string][];
  charts: {
    [k: string]: ExportedChart;
  };
}
/**
 * An exported chart is the overview of one statistic, with what each row has of it.
 */
export interface ExportedChart {
  chart: ChartDescription | null;
  buffers: string[];
  sparks: (number | "broken" | null)[][];
  values: (number | "broken" | null)[];
  bands: number[][];
}
/**
 * The graph parts are the whole state of a graph view. Each is sent only when it changes.
 */
export interface GraphParts {
  graph?: Graph;
  status?: string;
  summary?: TraceSummary;
  step?: TraceStep;
  following?: InfluenceSummary | null;
  memory?: MemoryProfile;
  chain?: ChainResult;
}
/**
 * A graph lists its items in running order, with each group before its parts.
 *
 * An edge is three positions: its start and its end in `items`, and what it carries in `tensors`.
 */
export interface Graph {
  items: GraphItem[];
  tensors: GraphTensor[];
  edges: [number, number, number][];
  caption?: string;
}
/**
 * A graph item is a node, or a group of nodes. Only a group has no `tensor` field.
 */
export interface GraphItem {
  kind:
    | ("module" | "operation" | "range" | "repeat")
    | ("activation" | "buffer" | "constant" | "input" | "output" | "parameter");
  name: string;
  title: string;
  detail: string;
  parent: number;
  tensor?: GraphTensor | null;
  failed?: boolean;
  weightIndex?: number | null;
  category?: string;
}
/**
 * A graph tensor describes what a node holds or an edge carries.
 */
export interface GraphTensor {
  shape: number[];
  dims: string[];
  dtype: string;
  role: "activation" | "buffer" | "constant" | "input" | "output" | "parameter";
  text?: string;
  guess?: "flow" | "skip";
}
/**
 * A trace summary holds what is the same at every step, such as the error that ended it.
 */
export interface TraceSummary {
  error: string | null;
  errorLine: CodeLine | null;
  loss: string | null;
  palette: {
    [k: string]: BlockField[];
  };
}
/**
 * A code line is a line of the user's source, with a short name for its file.
 */
export interface CodeLine {
  file: string;
  number: number;
  text: string;
}
/**
 * A block field is one setting of a builder's block, with its default and any fixed choices.
 */
export interface BlockField {
  name: string;
  default: string;
  choices?: string[];
  isTensor?: boolean;
}
/**
 * A trace step says where the user is among `total` steps, of which `forward` come first.
 */
export interface TraceStep {
  at: number;
  forward: number;
  total: number;
  mode: "blocks" | "places" | "reach" | "step" | "sum";
  canPlace: boolean;
  item: number | null;
  node: StepNode | null;
  refusal?: string | null;
}
/**
 * A step node describes the selected operation, or a tensor that existed before the pass.
 */
export interface StepNode {
  name: string;
  operands: StepTensor[];
  results: StepTensor[];
  title?: string;
  detail?: string;
  line?: CodeLine | null;
  omitted?: number;
  error?: string | null;
  advice?: string | null;
}
/**
 * A step tensor is an operand or a result, with the axes whose sizes did not match.
 */
export interface StepTensor {
  shape: number[];
  dims: string[];
  dtype: string;
  role: "activation" | "buffer" | "constant" | "input" | "output" | "parameter";
  text?: string;
  guess?: "flow" | "skip";
  name: string;
  clashes: number[];
  hasWrongRank?: boolean;
}
/**
 * An influence summary says what the followed element depends on, and what it affects.
 *
 * `reached` lists the items that are upstream or downstream of it.
 */
export interface InfluenceSummary {
  element: string;
  item: number;
  by: "gradient" | "structure";
  notes: string[];
  reached: [number, "down" | "up"][];
  inputs: string[];
  outputs: string[];
  sum: string | null;
}
/**
 * A memory profile gives a pass's bytes by module and use, and along the pass.
 *
 * A point of `timeline` is a name, the bytes alive, and an item. The first `forward` of them
 * belong to the forward pass.
 */
export interface MemoryProfile {
  modules: [
    string,
    {
      [k: string]: number;
    },
  ][];
  timeline: [string, number, number][];
  forward: number;
}
/**
 * A chain result has the shape of the builder's input, then each block's until one fails.
 */
export interface ChainResult {
  shapes: number[][];
  error: string | null;
  code: string;
  start: string;
  blocks: BlockChoice[];
  shown: number;
}
/**
 * A report's content is all that the page of one checkpoint shows.
 */
export interface ReportContent {
  title: string;
  models: ReportModel[];
  metadata: {
    [k: string]: unknown;
  };
  findings: ReportFinding[];
}
/**
 * A report model describes one of a checkpoint's models.
 *
 * A layer is its path, its parent's position and its type. The root comes first, and each layer
 * comes before its parts.
 */
export interface ReportModel {
  name: string;
  size: string;
  facts: [string, string][];
  architecture: [string, string][];
  evidence: string[];
  layers: [string, number, string][];
  tensors: ReportTensor[];
  diagram: Graph;
}
/**
 * A report tensor describes one tensor of a model.
 *
 * `statistics` has the mean, std, min, max, abs-mean, fraction of zeros and L2 norm of the finite
 * values, or nulls if there are none or they were not read. A flag is the title of a possible
 * problem and, if that is normal for this kind of tensor, the name of the kind.
 */
export interface ReportTensor {
  name: string;
  layer: number;
  shape: number[];
  dtype: string;
  use: string;
  bytes: number;
  statistics: (number | null)[];
  histogram: number[];
  tiedTo?: string | null;
  note?: string | null;
  nan?: number;
  inf?: number;
  isSampled?: boolean;
  isBuffer?: boolean;
  flags?: [string, string | null][];
}
/**
 * A report finding is a warning or a note about a tensor, a model or the whole file.
 */
export interface ReportFinding {
  level: string;
  model: string | null;
  tensor: string | null;
  text: string;
}
/**
 * A diff's content is all that the page comparing two checkpoints shows.
 */
export interface DiffContent {
  title: string;
  tally: string;
  changes: TensorChange[];
}
