// A song's player. It switches between sounds without losing its place, at matched loudness, and loops a passage.
const FADE_SECONDS = 0.008, SHORTEST_LOOP_SECONDS = 0.1, DRAG_PIXELS = 5, KEPT_SOUNDS = 6, MOST_MATCHING_DB = 30;
let context = null, playingNow = null;

customElements.define("melisma-compare", class extends HTMLElement {
  sounds = new Map();  // decoded, by address
  voice = null;  // the nodes that play now, and the clock's time and the song's when they started
  resting = 0;  // the position while nothing plays
  wanted = false;

  connectedCallback() {
    const part = (name) => this.querySelector(`.${name}`);
    [this.button, this.slider, this.loop, this.from, this.to] = ["play", "position", "loop", "from", "to"].map(part);
    this.seconds = Number(this.dataset.seconds);
    this.button.onclick = () => { this.wanted = !this.wanted; this.go(); };
    this.slider.oninput = () => this.go(Number(this.slider.value));
    this.onchange = (event) => event.target === this.slider || this.go();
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
        if (event.type === "pointerup") this.go(isDrag(event) ? Number(this.from.value) : timeAt(event));
      };
    };
    this.draw();
  }

  disconnectedCallback() {
    this.wanted = false;
    this.fadeOut();
  }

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
    const buffer = await this.decoded(this.chosen.value).catch(() => null);
    await context.resume();
    if (turn !== this.turn || !this.wanted) return;
    problem.hidden = Boolean(buffer);
    if (buffer) return this.start(buffer);
    problem.textContent = "This sound cannot be played. It may have expired; otherwise download it.";
    this.sounds.delete(this.chosen.value);
    this.wanted = false;
    this.go();
  }

  start(buffer) {
    const passage = this.passage, began = context.currentTime;
    let offset = this.position;
    if (passage ? offset < passage.from || offset >= passage.to : offset >= buffer.duration) offset = passage?.from ?? 0;
    this.fadeOut();
    const looping = passage ? { loop: true, loopStart: passage.from, loopEnd: passage.to } : {};
    const source = new AudioBufferSourceNode(context, { buffer, ...looping }), level = new GainNode(context, { gain: 0 });
    source.connect(level).connect(context.destination);
    level.gain.setTargetAtTime(this.gain, began, FADE_SECONDS);
    source.onended = () => { if (this.voice?.source === source) { this.wanted = false; this.go(0); } };
    source.start(began, offset);
    const voice = (this.voice = { source, level, began, offset, passage });
    const follow = () => { if (this.voice === voice) { this.draw(); requestAnimationFrame(follow); } };
    follow();
  }

  fadeOut() {
    this.voice?.level.gain.setTargetAtTime(0, context.currentTime, FADE_SECONDS);
    this.voice?.source.stop(context.currentTime + 8 * FADE_SECONDS);
    this.voice = null;
  }

  draw() {
    const time = Math.min(this.position, this.seconds), percent = (seconds) => `${100 * seconds / this.seconds}%`;
    const shade = this.querySelector(".passage"), passage = this.passage;
    this.querySelectorAll(".roll").forEach((roll) => { roll.hidden = roll.dataset.roll !== this.chosen.dataset.roll; });
    this.querySelector(".playhead").style.left = percent(time);
    this.querySelector(".time").textContent = `${Math.floor(time / 60)}:${String(Math.floor(time % 60)).padStart(2, "0")}`;
    this.slider.value = time;
    const word = this.wanted ? "Pause" : "Play";
    if (this.button.textContent !== word) this.button.textContent = word;
    shade.hidden = !passage;
    if (passage) Object.assign(shade.style, { left: percent(passage.from), width: percent(passage.to - passage.from) });
  }
});
