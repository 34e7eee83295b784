package inspect

// Process is what can be read of any rank from outside, beyond its threads.
type Process struct{}
