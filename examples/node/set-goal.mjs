// Set a goal from Node and print it once it stops. A worker must be running.
//
//   node set-goal.mjs THREAD OBJECTIVE [TOKEN_BUDGET]

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, Connection } from "@temporalio/client";

const [threadId, objective, budget = "200000"] = process.argv.slice(2);
const tokenBudget = Number(budget);
// JSON turns NaN into null, and null means no budget.
if (!objective || !Number.isFinite(tokenBudget)) {
  console.error("Usage: node set-goal.mjs THREAD OBJECTIVE [TOKEN_BUDGET]");
  process.exit(2);
}

const connection = await Connection.connect({
  address: process.env.TEMPORAL_ADDRESS ?? "127.0.0.1:7233",
});
const client = new Client({ connection, namespace: process.env.TEMPORAL_NAMESPACE });

const id = randomUUID(); // names the receipt, and makes a resend harmless
const thread = await client.workflow.signalWithStart("ThreadGoal", {
  workflowId: `thread:${threadId}`,
  taskQueue: "threadgoal",
  workflowIdReusePolicy: "REJECT_DUPLICATE", // a closed thread must not come back blank
  signal: "set_goal",
  signalArgs: [{ id, objective, token_budget: tokenBudget }],
});

// A signal has no answer. Only the receipt says whether the command was refused.
let receipt;
while (!(receipt = await thread.query("receipt", id))) await sleep(100);

if (receipt.ok) {
  let goal;
  while (["working", "waiting"].includes((goal = await thread.query("goal"))?.phase)) {
    await sleep(500);
  }
  console.log(JSON.stringify(goal, null, 2));
} else {
  console.error(`Refused (${receipt.code}): ${receipt.message}`);
  process.exitCode = 1;
}
await connection.close();
