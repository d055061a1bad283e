// A distilled turn, with each token coloured by how its teacher rates it against the student.

const FULL_COLOUR_NATS = 5;

const chance = (logprob) => (logprob == null ? "unknown" : `${brief(100 * Math.exp(logprob))}%`);

// A token's class, what is said of it, and its teacher's log-probability less the student's.
function rateToken([, mark, student, teacher], teacherName) {
  if (mark === "I") {
    return {
      kind: "injected",
      gap: 0,
      title: `Injected, and imitated. Teacher ${chance(teacher)}`,
    };
  }
  if (mark !== "S" || student == null || teacher == null) {
    return { kind: "glue", gap: 0, title: "Not trained on" };
  }
  const gap = teacher - student;
  const chances = `Student ${chance(student)}, ${teacherName} ${chance(teacher)}`;
  const title = `${chances}: a log ratio of ${signed(gap)}`;
  return { kind: gap < 0 ? "down" : "up", gap, title };
}

function tokensView(turn) {
  const teacherName = joined([turn.route, "teacher"], " ");
  const has = (wanted) => turn.tokens.some(([, mark]) => mark === wanted);
  const legend = [
    has("S") && `Colour: how the ${teacherName} rates each token, against the student. `,
    has("I") && "Purple: injected, for the student to imitate.",
  ];
  const told = h("p.readout", legend);
  const tokenView = (token) => {
    const [piece] = token;
    const { kind, gap, title } = rateToken(token, teacherName);
    const strength = Math.sqrt(Math.min(1, Math.abs(gap) / FULL_COLOUR_NATS));
    const style = { "--strength": `${Math.round(70 * strength)}%` };
    const onpointerenter = () => fill(told, h("code", JSON.stringify(piece)), ` ${title}`);
    return h(`span.token.${kind}`, { title, style, onpointerenter }, piece);
  };
  const more = turn.more > 0 && ` [… ${plural(turn.more, "more token")}]`;
  return [
    h("pre.said.tokens", turn.tokens.map(tokenView), more),
    has("S") && h(".key", "less likely", h("i.scale"), "more likely"),
    told,
  ];
}
