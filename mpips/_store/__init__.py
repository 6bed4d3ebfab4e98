"""Where rows live: the arena window of a server and the shards in it."""
