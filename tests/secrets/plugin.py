"""An age plugin for the tests. It "wraps" a file key by reversing it, and wants $PLUGIN_PIN if set."""

import base64
import os


def receive():
    words, lines = input().split()[1:], [input()]
    while len(lines[-1]) == 64:
        lines.append(input())
    return words, base64.b64decode("".join(lines) + "==")


def send(words, body=b""):
    print(f"-> {words}\n{base64.b64encode(body).decode().rstrip('=')}", flush=True)
    return None if words == "done" else receive()[1]


requests = []
while (request := receive())[0] != ["done"]:
    requests.append(request)
pin = os.environ.get("PLUGIN_PIN")
for words, body in requests:
    if words == ["wrap-file-key"]:
        send("recipient-stanza 0 test", body[::-1])
    elif words == ["recipient-stanza", "0", "test"]:
        send("a-command-of-a-later-version")
        if pin and send("request-secret", b"PIN") != pin.encode():
            send("error internal", b"wrong PIN")
        else:
            send("file-key 0", body[::-1])
send("done")
