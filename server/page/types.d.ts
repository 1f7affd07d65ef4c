// What the page reads of the API's answers; /api/v1/openapi.json describes them whole.

type Counts = Record<string, number | undefined>;

interface Overview {
  store: string;
  read_at: string;
  total: number;
  phases: Counts;
  accounts: { account: string; total: number; phases: Counts }[];
  problems: { phase: string; reason: string; count: number; example: string; accounts: string[]; types: string[]; waiting: number }[];
  more_problems: number;
  held_plans: number;
  dead_letters: number | null;
  unreadable: string[];
  followers: Follower[];
}

interface Follower {
  source: string | null;
  url: string;
  branch: string;
  health: string;
  revision: string | null;
  author: string | null;
  subject: string | null;
  applied_at: string | null;
  checked_at: string;
  error: string | null;
}

interface Attribute {
  name: string;
  old: string | null;
  new: string | null;
  forces_replacement: boolean;
}

interface ChangedObject {
  action: string;
  address: string;
  destructive: boolean;
  note: string | null;
  attributes: Attribute[];
  attributes_left_out: number;
}

interface Review {
  plan: string[];
  changes?: { objects: ChangedObject[]; objects_left_out: number } | null;
  since_applied?: { lines: string[] }[];
}

interface Row {
  path: string;
  phase: string;
  generation: number;
  applied_generation: number;
  attempts: number;
  reason: string;
  paused: boolean;
  requested: boolean;
  settled: boolean;
}

interface Run {
  run_id: string;
  action: string;
  generation: number;
  attempt: number;
  cause: string;
  first_cause: string;
  fields: string[];
  revision: string | null;
  author: string | null;
  subject: string | null;
  started_at: string;
}

interface Detail extends Row, Review {
  source: string;
  former_paths: string[];
  terraform_state: string | null;
  revision: string | null;
  author: string | null;
  subject: string | null;
  run: Run | null;
  last_run: Run | null;
  chain: (Run & { path: string })[];
  wave: number | null;
  step: string | null;
  request: string | null;
  failure: { cause: string } | null;
  plan_id: string | null;
  pauses: Pause[];
  waiting_on: string | null;
  next: string;
  next_at: string | null;
}

interface HistoryEntry extends Partial<Run> {
  result: string;
  ended_at: string;
  error?: string | null;
  from?: string;
  to?: string;
  change?: string;
  source?: string;
  what?: string;
  by?: string;
  reason?: string | null;
}

interface GraphNode {
  path: string;
  phase: string | null;
  parents: string[];
  more: number;
}

interface Plan extends Review {
  path: string;
  reason: string;
  plan_id: string;
  held_at?: string | null;
}

interface Pause {
  id: string;
  glob: string;
  paused: boolean;
  exception_to?: string[];
  by: string;
  reason: string | null;
  at: string;
}

interface DeadLetterGroup {
  cause: string;
  count: number;
  resolved: number;
  resources: number;
  letters: { id: string; path: string | null; cause: string; body: string; resolved: boolean; at: string | null; times: number }[];
}

interface DeadLetters {
  read_at: string;
  total: number;
  whole: boolean;
  groups: DeadLetterGroup[];
}

interface Caller {
  name: string | null;
  grants: { role: string; within: string[] }[];
}

interface LivePiece {
  state: "waiting" | "running" | "unanswered" | "ended";
  run_id: string | null;
  log: string;
  next: number;
}

/** What a view is drawn from. */
interface Context {
  overview: Overview;
  pauses: Pause[];
  query: URLSearchParams;
}
