package page

func (d Detail) process() []Line { return nil }
