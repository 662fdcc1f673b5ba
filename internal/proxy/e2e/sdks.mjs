// Streams one answer with each of the official SDKs, and prints its text and its tools.
import { createRequire } from "node:module";

const require = createRequire(process.argv[2] + "/");
const anthropic = new (require("@anthropic-ai/sdk").default)({ maxRetries: 0 });
const openai = new (require("openai").default)({ apiKey: "made-up", maxRetries: 0 });
const messages = [{ role: "user", content: "say hi" }];

const blocks = [];
await anthropic.messages.stream({ model: "m", max_tokens: 100, messages }).on("contentBlock", (b) => blocks.push(b)).done();
console.log("messages:", blocks.find((b) => b.text).text, blocks.filter((b) => b.type === "tool_use").length);

const { message } = (await openai.chat.completions.stream({ model: "m", messages }).finalChatCompletion()).choices[0];
console.log("chat:", message.content, message.tool_calls.length);

const { output } = await openai.responses.stream({ model: "m", input: "say hi" }).finalResponse();
console.log("responses:", output.find((item) => item.type === "message").content[0].text, output.filter((item) => item.call_id).length);
