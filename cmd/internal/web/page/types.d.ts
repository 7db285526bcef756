// What ../api.go sends. A list that is empty may come as null.

interface Message {
  id: string; kind: "dm" | "anycast" | "channel"; from: string; text: string; time: string;
  to?: string; role?: string; channel?: string; replyTo?: string; thread?: string; outcome?: string; cut?: boolean;
  attachments?: { id: string; name: string; size: number }[];
  cost?: { tokens: number; usd: number | null };
}

interface Receipt { id: string; state: string; by?: string; dead?: boolean }

interface Agent {
  name: string; roles: string[] | null; online: boolean; status: string; activity: string; lastSeen: string;
  unread: number; oldest?: string; wakes: boolean;
  spent?: { day: string; requests: number; tokens: number; usd: number; unpriced: number };
}

interface Queued extends Message { state: string; by?: string }

interface Queue { role: string; holders: string[] | null; open: Queued[] | null; dead: Queued[] | null; moreOpen: number; moreDead: number }

interface Talk { from: string; to: string; count: number }

interface State {
  space: string; now: string; all: boolean; me: string;
  agents: Agent[] | null; channels: string[] | null; queues: Queue[] | null; talk: Talk[] | null;
}

interface View { with?: string; channel?: string; thread?: string }

interface LiveEvent { message?: Message; following?: boolean; missed?: boolean }
