"""Runs the examples of a page of the manual, which it reads from its input. They may `await`."""

import ast
import asyncio
import sys

code = compile(sys.stdin.read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
asyncio.run(eval(code, {"__name__": "page"}))
