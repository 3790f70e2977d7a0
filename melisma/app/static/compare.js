// A song's player. It switches between sounds without losing its place, at matched loudness, and loops a passage.
const FADE_SECONDS = 0.008, SHORTEST_LOOP_SECONDS = 0.1, DRAG_PIXELS = 5, KEPT_SOUNDS = 6, MOST_MATCHING_DB = 30;
const HANDOVER_MS = 200;
const players = new Map();  // each song's latest, which takes over from the one before when the page is drawn anew
let context = null, playingNow = null;

class Player extends HTMLElement {
  sounds = new Map();  // decoded, by address
  voice = null;  // the nodes that play now, and the clock's time and the song's when they started
  resting = 0;  // the position while nothing plays
  wanted = false;
  duration = 0;  // of the sound that was last played, which for a mix may be longer than the song

  connectedCallback() {
    const part = (name) => this.querySelector(`.${name}`);
    [this.button, this.slider, this.loop, this.from, this.to] = ["play", "position", "loop", "from", "to"].map(part);
    this.seconds = Number(this.dataset.seconds);
    this.button.onclick = () => { this.wanted = !this.wanted; this.go(); };
    this.slider.oninput = () => this.go(Number(this.slider.value));
    this.onchange = ({ target }) => target.matches(".position, [data-carried], .phrases") || this.go();
    this.addEventListener("focusin", ({ target }) => { this.focused = target; });
    const timeline = part("timeline");
    const timeAt = ({ clientX }) => {
      const { left, width } = timeline.getBoundingClientRect();
      return Math.min(Math.max((clientX - left) / width, 0), 1) * this.seconds;
    };
    timeline.onpointerdown = (down) => {
      timeline.setPointerCapture(down.pointerId);
      const isDrag = (event) => Math.abs(event.clientX - down.clientX) > DRAG_PIXELS;
      timeline.onpointermove = (event) => {
        if (!isDrag(event)) return;
        [this.from.value, this.to.value] = [down, event].map(timeAt).sort((a, b) => a - b).map((t) => t.toFixed(1));
        this.loop.checked = true;
        this.draw();
      };
      timeline.onpointerup = timeline.onpointercancel = (event) => {
        timeline.onpointermove = null;
        if (event.type !== "pointerup") return;
        if (isDrag(event)) this.loopOver(this.from.value, this.to.value);
        else if (down.target.dataset.span) this.loopOver(...down.target.dataset.span.split(" "));
        else this.go(timeAt(event));
      };
    };
    const before = players.get(this.dataset.song);
    players.set(this.dataset.song, this);
    if (before && before !== this) this.takeOver(before);
    this.go();
  }

  disconnectedCallback() {
    setTimeout(() => {
      if (this.isConnected || players.get(this.dataset.song) !== this) return;
      this.wanted = false;
      this.go();
      this.sounds.clear();
    }, HANDOVER_MS);
  }

  // With its loop, its place and the focus. A new result is chosen, and otherwise the sound that was.
  takeOver(before) {
    const twin = (part, player = this) => part?.dataset.name && player.querySelector(`[data-name="${part.dataset.name}"]`);
    for (const part of before.querySelectorAll(".looping input, [data-carried]")) {
      Object.assign(twin(part) ?? {}, { value: part.value, checked: part.checked });
    }
    if (twin(this.chosen, before) && twin(before.chosen)) twin(before.chosen).checked = true;
    for (const name of ["sounds", "voice", "resting", "wanted", "duration", "shownResult"]) this[name] = before[name];
    Object.assign(before, { voice: null, wanted: false, turn: null });
    if (playingNow === before) playingNow = this;
    this.follow();
    requestAnimationFrame(() => {
      if (before.focused && document.activeElement === document.body) this.refocus(twin(before.focused));
    });
  }

  refocus(part) { part?.focus({ preventScroll: true }); }

  loopOver(from, to) {
    [this.from.value, this.to.value, this.loop.checked, this.wanted] = [from, to, true, true];
    this.go(Number(from));
  }

  // What is to be heard, and where in the song it starts.
  get sound() { return { address: this.chosen.value, start: 0 }; }

  get chosen() { return this.querySelector(".sounds :checked"); }

  get passage() {
    const [from, to] = [Math.max(Number(this.from.value), 0), Math.min(Number(this.to.value), this.seconds)];
    return this.loop.checked && to - from >= SHORTEST_LOOP_SECONDS ? { from, to } : null;
  }

  get position() {
    if (!this.voice) return this.resting;
    const { began, offset, passage } = this.voice, time = offset + context.currentTime - began;
    return passage && time > passage.to ? passage.from + (time - passage.from) % (passage.to - passage.from) : time;
  }

  // The others are turned down to the softest, so nothing clips.
  get gain() {
    const all = [...this.querySelectorAll(".sounds input")].map((input) => Number(input.dataset.lufs));
    const softest = Math.max(Math.min(...all), Math.max(...all) - MOST_MATCHING_DB);
    return Math.min(10 ** ((softest - Number(this.chosen.dataset.lufs)) / 20), 1);
  }

  decoded(address) {
    const sound = this.sounds.get(address)
      ?? fetch(address).then((reply) => reply.arrayBuffer()).then((bytes) => context.decodeAudioData(bytes));
    this.sounds.delete(address);
    this.sounds.set(address, sound);
    if (this.sounds.size > KEPT_SOUNDS) this.sounds.delete(this.sounds.keys().next().value);
    return sound;
  }

  // Make what is heard agree with the controls. The last sound plays on until the next has been fetched.
  async go(seek) {
    const turn = (this.turn = {}), problem = this.querySelector(".problem");
    if (!this.wanted || seek !== undefined) {
      this.resting = seek ?? this.position;
      this.fadeOut();
    }
    this.draw();
    if (!this.wanted) return;
    if (playingNow && playingNow !== this) { playingNow.wanted = false; playingNow.go(); }
    playingNow = this;
    context ??= new AudioContext();
    const { address, start } = this.sound, buffer = await this.decoded(address).catch(() => null);
    await context.resume();
    if (turn !== this.turn || !this.wanted) return;
    problem.hidden = Boolean(buffer);
    if (buffer) return this.start(buffer, start);
    problem.textContent = "This sound cannot be played. It may have expired; otherwise download it.";
    this.sounds.delete(address);
    this.wanted = false;
    this.go();
  }

  start(buffer, start) {
    const passage = this.passage, began = context.currentTime;
    let offset = this.position;
    if (passage ? offset < passage.from || offset >= passage.to : offset >= buffer.duration) offset = passage?.from ?? 0;
    this.fadeOut();
    const looping = passage ? { loop: true, loopStart: passage.from - start, loopEnd: passage.to - start } : {};
    const source = new AudioBufferSourceNode(context, { buffer, ...looping }), level = new GainNode(context, { gain: 0 });
    source.connect(level).connect(context.destination);
    level.gain.setTargetAtTime(this.gain, began, FADE_SECONDS);
    source.onended = () => {
      const player = players.get(this.dataset.song);
      if (player.voice?.source === source) Object.assign(player, { wanted: false }).go(0);
    };
    source.start(began, offset - start);
    [this.voice, this.duration] = [{ source, level, began, offset, passage }, buffer.duration];
    this.follow();
  }

  follow(voice = this.voice) {
    if (!voice || voice !== this.voice) return;
    this.draw();
    requestAnimationFrame(() => this.follow(voice));
  }

  fadeOut() {
    this.voice?.level.gain.setTargetAtTime(0, context.currentTime, FADE_SECONDS);
    this.voice?.source.stop(context.currentTime + 8 * FADE_SECONDS);
    this.voice = null;
  }

  draw() {
    const end = Math.max(this.seconds, this.duration), time = Math.min(this.position, end);
    const percent = (seconds) => `${100 * Math.min(seconds / this.seconds, 1)}%`;
    const shade = this.querySelector(".passage"), passage = this.passage;
    this.querySelectorAll(".roll").forEach((roll) => { roll.hidden = roll.dataset.roll !== this.chosen.dataset.roll; });
    this.querySelector(".playhead").style.left = percent(time);
    this.querySelector(".time").textContent = `${Math.floor(time / 60)}:${String(Math.floor(time % 60)).padStart(2, "0")}`;
    [this.slider.max, this.slider.value] = [end, time];
    const word = this.wanted ? "Pause" : "Play";
    if (this.button.textContent !== word) this.button.textContent = word;
    shade.hidden = !passage;
    if (passage) Object.assign(shade.style, { left: percent(passage.from), width: percent(passage.to - passage.from) });
  }
}
