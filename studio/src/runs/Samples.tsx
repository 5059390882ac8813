/** Says which item the boxes inside each scatter are of, and leads to the others. */

import { Button } from "../ui/Button";
import { number } from "../values/plain";
import { hrefOf } from "./address";
import type { Outline } from "./live";

const MOST = 3;

type Props = { outline: Outline; onSelect: (ref: string) => void };

export function Samples({ outline: { run, boxes }, onSelect }: Props) {
  const scatters = Object.values(boxes).filter((row) => row.progress?.why);
  return (
    <div className="run-samples">
      {scatters.slice(0, MOST).map(({ box, ref, name, opens, progress }) => (
        <p key={box} className="card" role="note">
          <span>
            <b>{name}</b> shows{" "}
            <a href={hrefOf(run.id, { in: `${opens}${progress?.showing}/` })}>
              item {number(progress?.showing ?? 0)}
            </a>
            , {progress?.why}
          </span>
          <Button look="quiet" onClick={() => onSelect(ref)}>
            {progress?.failed ? `See the ${number(progress.failed)} failed` : "Choose another"}
          </Button>
        </p>
      ))}
    </div>
  );
}
