package mux

// Granted is the sum of the streams' own windows.
func (h *Host) Granted() int { return h.granted }
