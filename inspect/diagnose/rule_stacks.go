package diagnose

func (a *analysis) readStackWaits() {}

func divergentStacks(*analysis) {}
