"""HTTP requests and parallel webhooks. Only `client` imports aiohttp, and is imported on use."""
