// What the supervisor does only on macOS, beside confinement (seatbelt_darwin.go).

package main

const receiveFlags = 0

// offerToOOMKiller does nothing: macOS has no such choice.
func offerToOOMKiller() {}

// portsLeftOpen lists the ports on which the processes that the command has left behind listen.
func (w *walls) portsLeftOpen() (ports []uint16) {
	if w.reports < 0 {
		return nil
	}
	w.processes.mu.Lock()
	defer w.processes.mu.Unlock()
	if pids, _ := w.processes.members(); len(pids) > 0 {
		listeners, _ := w.processes.system.listeners(pids)
		for _, l := range listeners {
			ports = append(ports, l.Port)
		}
	}
	return ports
}
