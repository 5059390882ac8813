"""HTTP requests and parallel webhooks. `client` and `pool` need aiohttp, and load on use."""
