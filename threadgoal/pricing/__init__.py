"""What a model request may cost before it is sent, and what it did cost afterwards.

The gateway and the Pydantic AI adapter both take their figures from here.

- `tariff` has the listed prices, and `terms` what replies have shown that an account pays.
- `sizes` has the tokens in a file or a piece of JSON.
- `prompt` reads and limits a request's body. `anthropic`, `openai` and `gemini` have what differs
  between the APIs.
- `admission` finds the most that a request can cost, and fits it to the budget as a `request`.
- `reply` reads the provider's answer as it passes, and finds the bill in it.
"""
