# yaml-language-server: $schema=../../docs/flow.schema.json
name: orders
description: Price each open order, and tell the warehouses.
state:
  api: http://127.0.0.1:8080
  invoices: []

steps:
  # Three calls at once. Each works on its own copy of the state, and the changes are merged.
  - split:
      orders:
        - http: "{{ state.api }}/orders"
          into: orders
      prices:
        - http: "{{ state.api }}/prices"
          into: prices
          retry: 3
      discount:
        - try:
            - http: "{{ state.api }}/discount"
              into: discount
          retry: 2
          fallback: {discount: 0}

  - id: each order
    over: orders
    item: order
    skip: "{{ state.order.cancelled }}"
    loop:
      - set: {total: 0}
      - id: each line
        over: order.lines
        item: line
        loop:
          - id: add the line
            set: {total: "{{ state.total + state.prices[state.line.sku] * state.line.count }}"}
      - append:
          value: {order: "{{ state.order.id }}", total: "{{ state.total - state.discount }}"}
          into: invoices

  - pick_best: {over: invoices, by: "{{ item.total }}", into: largest}
  - fanout:
      urls:
        - {name: north, url: "{{ state.api }}/warehouses/north"}
        - {name: south, url: "{{ state.api }}/warehouses/south"}
      data: "{{ state.invoices }}"
      output: object
      into: warehouses
  - log: "{{ state.invoices | length }} invoices. The largest is for {{ state.largest.order }}."
