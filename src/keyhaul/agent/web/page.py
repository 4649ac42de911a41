from keyhaul.agent.status import AgentStatus

POLICY = "default-src 'none'"


def render_page(status: AgentStatus) -> bytes:
    return status.state.encode()
