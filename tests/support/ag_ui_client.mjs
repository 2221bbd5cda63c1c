// The real AG-UI client. For each line of input it makes one run, and prints what it then holds.
// If the line has text, the run is broken off once the last message ends with that text.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const [url, key] = process.argv.slice(2);
const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${key}` } });

for await (const until of createInterface({ input: process.stdin })) {
  let error = null;
  const onStateChanged = ({ messages }) => {
    if (until && messages.at(-1)?.content?.endsWith(until)) agent.abortRun();
  };
  await agent.runAgent({}, { onStateChanged }).catch((cause) => (error = String(cause)));
  console.log(JSON.stringify({ messages: agent.messages, state: agent.state, error }));
}
