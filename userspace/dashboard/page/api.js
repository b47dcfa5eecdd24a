// The session comes in the link's fragment. It moves to this tab's storage, which no other origin or port can read.
export function takeSession() {
  const session = new URLSearchParams(location.hash.slice(1)).get("session");
  if (session) {
    sessionStorage.setItem("session", session);
    history.replaceState(null, "", location.pathname);
  }
}

export class SignedOut extends Error {}

// ask reads a path of the admin API, or posts body to it.
export async function ask(path, body) {
  const session = sessionStorage.getItem("session");
  if (!session) throw new SignedOut("You are signed out.");
  const reply = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: { Authorization: `Bearer ${encodeURIComponent(session)}` },
    signal: AbortSignal.timeout(20_000),
  });
  if (reply.status === 401) throw new SignedOut("Your session has ended.");
  const result = await reply.json();
  if (!reply.ok) throw new Error(result.error);
  return result;
}
