// What the app's server sends. The Go types of the same names, with "app" before them, are in app_*.go.

interface Entry { kind: string; text: string; open?: boolean; pid?: number }
interface Server { port: number; hostPort: number; host?: string }
interface Run { id: string; pid: number; label: string; servers?: Server[] }
interface Agent { name: string; default: boolean; installed: boolean; ready: boolean; detail: string; hint?: string; canContinue: boolean }
interface Step { step: number; age: string; what: string; changes: number }
