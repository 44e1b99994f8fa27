// The page's requests, which Python answers. In an export, disk.js takes this file's place.

export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), keepalive: document.hidden };
  const response = await fetch(path, body && post).catch(() => {
    throw new Error("The server has stopped. Earlier answers are safe: run calldensity listen again, and open the address that it prints.");
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.problem), reply);
  return reply;
}
