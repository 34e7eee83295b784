repo:
  namespace: mpistuck
  api: v2.0
